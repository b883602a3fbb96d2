"""Did joining help? Each answer follows from the interval of a paired difference, and from nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

from glaucofed_common.results import ARMS, Figure
from glaucofed_common.web import charts
from glaucofed_server.report.parts import Block, Cell, Chart, Table, bound, title, with_interval
from glaucofed_server.report.reading import TaskResults


@dataclass(frozen=True)
class Verdict:
    word: str
    tone: str
    sentence: str


@dataclass(frozen=True)
class Answer:
    """For one task."""

    metric: str
    gains: dict[str, str]  # per site, for the overview: the gain over alone, where it has a value
    joining: dict[str, Verdict]  # per site: federated against alone
    baseline: dict[str, Verdict]
    block: Block


def judge(gain: Figure | None, metric: str, other: str) -> Verdict:
    """`gain` is the federated model's score less that of `other`."""
    if gain is None:
        return Verdict("Not compared", "plain", f"There is no paired comparison with {other}.")
    if gain.value is None or gain.low is None or gain.high is None:
        return Verdict("No figure", "plain", f"No comparison with {other} ({gain.reason or 'it has no interval'}).")
    size, low, high = (bound(abs(part)) for part in (gain.value, gain.low, gain.high))
    if gain.low > 0:
        return Verdict("Helped", "good", f"{metric} is {size} higher than {other} (by {low} to {high}).")
    if gain.high < 0:
        return Verdict("Hurt", "bad", f"{metric} is {size} lower than {other} (by {high} to {low}).")
    if gain.low == gain.high:
        text = f"{metric} matched {other} on these test patients; on others it may differ."
        return Verdict("No change seen", "plain", text)
    return Verdict("Unclear", "warn", f"{metric} could be from {low} lower to {high} higher than {other}.")


def answer(name: str, task: TaskResults) -> Answer | None:
    if task.headline is None:
        return None
    metric = title(task.headline)
    joining, baseline = (
        {site: judge(_gain(task, site, arm), metric, other) for site in task.sites}
        for arm, other in (("alone", "training alone"), ("baseline", "the simple baseline"))
    )
    arms = [arm for arm in task.arms if arm in ARMS]
    scores = {site: [task.figure(site, arm, task.headline) for arm in arms] for site in task.sites}
    rows: list[list[Cell]] = [
        [site, *figures, task.figure(site, "gain", "alone"), task.figure(site, "gain", "baseline")]
        for site, figures in scores.items()
    ]
    whole = sum(all(map(_has_value, figures)) for figures in scores.values())
    if whole > 1:
        rows.append([f"Mean within {whole} hospitals", *(task.mean[arm][task.headline] for arm in arms), None, None])
    header = ["Hospital", *map(title, arms), "Gain over alone", "Gain over baseline"]
    table = Table(f"{name}.answer", f"{metric}, with 95% intervals", header, rows)
    over_alone = {site: task.figure(site, "gain", "alone") for site in task.sites}
    gains = {site: with_interval(gain, sign=True) for site, gain in over_alone.items() if _has_value(gain)}
    return Answer(metric, gains, joining, baseline, Block(name, list(_charts(name, task, task.headline)), [table]))


def _charts(name: str, task: TaskResults, headline: str) -> Iterator[Chart]:
    def marks(paths: dict[str, tuple[str, str]], first_style: int) -> list[charts.Interval]:
        return [
            charts.Interval(site, figure.value, figure.low, figure.high, legend, style)
            for site in task.sites
            for style, (legend, path) in enumerate(paths.items(), first_style)
            if (figure := task.figure(site, *path)) and figure.value is not None
        ]

    metric = title(headline)
    if scores := marks({title(arm): (arm, headline) for arm in ARMS}, 0):
        caption = f"{metric} of each model"
        yield Chart(f"{name}.scores", caption, charts.intervals(caption, scores, metric))
    if gains := marks({f"Over {arm}": ("gain", arm) for arm in ("alone", "baseline")}, 1):
        caption, axis = "Gain of the federated model", f"Difference in {metric}; right of the line favours federated"
        yield Chart(f"{name}.gains", caption, charts.intervals(caption, gains, axis, reference=0))


def _has_value(figure: Figure | None) -> TypeGuard[Figure]:
    return figure is not None and figure.value is not None


def _gain(task: TaskResults, site: str, arm: str) -> Figure | None:
    """Without a gain, a score that is missing tells why."""
    score = task.figure(site, "federated", task.headline or "")
    return task.figure(site, "gain", arm) or (score if score and score.value is None else None)
