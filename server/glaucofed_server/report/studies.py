"""The sections on what the models found: the best feature sets, relations, and preferences."""

from typing import Any

from markupsafe import Markup

from glaucofed_common.graph_svg import draw
from glaucofed_common.web import charts
from glaucofed_server.report.data import biomarker_title
from glaucofed_server.report.parts import Block, Cell, Chart, Table
from glaucofed_server.report.reading import TaskResults, as_figure

RANKING = {
    "name": "Set",
    "rank": "Rank",
    "auc": "AUC",
    "paper_auc": "The paper's AUC",
    "recall": "Recall",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "patients": "Patients",
    "sites": "Hospitals",
}
PAIRS = {
    "first": "First",
    "second": "Second",
    "difference": "Difference in AUC",
    "p": "p",
    "p_adjusted": "p, adjusted",
    "paper_p": "The paper's p",
    "verdict": "Verdict",
}
EFFECTS = {"cnn_lstm": "Gain in AUC", "unet": "Gain in recall"}  # for other models it is the fall in loss
STRENGTH = "Strength is how much worse the second is predicted, in nats, when the first is hidden."
KEPT = "A candidate is kept only if it beats a simpler one by a margin, so the largest effect need not win."


def ranking(name: str, task: TaskResults) -> Block:
    if not task.comparison:
        return Block()
    ranked = task.comparison["ranking"]
    marks = [
        charts.Interval(row["name"], auc.value, auc.low, auc.high)
        for row in ranked
        if (auc := as_figure(row["auc"] or {})).value is not None
    ]
    caption = "AUC, as the mean within hospitals"
    sets = task.names("sets")
    by_site: list[list[Cell]] = [[s, *(task.figure(site, "sets", s, "auc") for site in task.sites)] for s in sets]
    members = [[row["name"], ", ".join(map(biomarker_title, row.get("biomarkers", ())))] for row in ranked]
    by_size = [{"name": row["name"], **row["by_size"]} for row in ranked if row.get("by_size")]
    sizes = {size: size for row in ranked for size in row.get("by_size") or ()}
    absent = [f"{row['name']} was not ranked: {row['reason']}." for row in task.comparison.get("not_held", ())]
    return Block(
        name,
        [Chart(f"{name}.ranking", caption, charts.intervals(caption, marks, "AUC"))] if marks else [],
        [
            _records(f"{name}.ranking", "Ranking", RANKING, ranked),
            _records(f"{name}.pairs", "Paired comparisons", PAIRS, task.comparison.get("pairs", [])),
            Table(f"{name}.sets", "AUC per hospital", ["Set", *task.sites], by_site, folded=True),
            _records(f"{name}.sizes", "AUC by hidden layers", {"name": "Set"} | sizes, by_size, folded=True),
            Table(f"{name}.members", "What each set holds", ["Set", "Biomarkers"], members, folded=True),
        ],
        [*absent, *task.comparison.get("notes", ())],
    )


def relations(name: str, task: TaskResults) -> Block:
    if task.graph is None:
        return Block(name, notes=[f"No graph: {task.graph_withheld}"] if task.graph_withheld else [])
    links: list[list[Cell]] = [
        [biomarker_title(link.source), biomarker_title(link.target), link.strength, link.kind, link.formula]
        for link in task.graph.links
    ]
    header = ["From", "To", "Strength", "Kind", "Definition"]
    return Block(
        name,
        [Chart(f"{name}.graph", "", Markup(draw(task.graph)))],
        [Table(f"{name}.links", "Links between biomarkers", header, links, STRENGTH, folded=len(links) > 12)],
        [task.graph.note],
    )


def preferences(name: str, task: TaskResults) -> Block:
    chosen = task.preference
    held = [
        ("Matrix", f"{biomarker_title(target)}, from {biomarker_title(source)}", coefficient)
        for target, sources in chosen.matrix.items()
        for source, coefficient in sources.items()
    ]
    for form, values in ("Weight", chosen.weight), ("Training", chosen.training):
        held += [(form, biomarker_title(subject), value) for subject, value in values.items()]
    held.sort(key=lambda row: -abs(row[2]))
    heading = f"Preference version {chosen.version}, which travels with the model"
    effect = EFFECTS.get(task.model, "Fall in loss")
    columns = {"form": "Form", "kept": "Kept", "effect": effect, "dice_change": "Change in Dice", "subject": "Subject"}
    trials = [trial | {"subject": [*map(biomarker_title, trial["subject"].split(", "))]} for trial in task.preferences]
    local: list[list[Cell]] = [
        [site, form, gain, None if kept.value is None else _cell(bool(kept.value))]
        for site in task.sites
        for form in task.names("preferences")
        if (gain := task.figure(site, "preferences", form, "gain"))
        and (kept := task.figure(site, "preferences", form, "kept"))
    ]
    tested: list[list[Cell]] = [[site, gain] for site in task.sites if (gain := task.figure(site, "gain", "plain"))]
    return Block(
        name,
        tables=[
            _records(f"{name}.preferences", "Candidates, on validation patients", columns, trials, KEPT),
            Table(f"{name}.trials", "At each hospital", ["Hospital", "Form", effect, "Used there"], local, folded=True),
            Table(f"{name}.effect", "On test patients", ["Hospital", "Gain in AUC over no preference"], tested),
            Table(f"{name}.preference", heading, ["Form", "Subject", "Value"], held, folded=True, most=15),
        ],
    )


def _records(
    name: str,
    heading: str,
    columns: dict[str, str],
    records: list[dict[str, Any]],
    note: str = "",
    folded: bool = False,
) -> Table:
    """A table of those `columns` that any record holds."""
    keys = [key for key in columns if any(key in record for record in records)]
    rows = [[_cell(record.get(key)) for key in keys] for record in records]
    return Table(name, heading, [columns[key] for key in keys], rows, note, folded=folded or len(rows) > 15)


def _cell(value: Any) -> Cell:
    match value:
        case bool():
            return "Yes" if value else "No"
        case {"value": _}:
            return as_figure(value)
        case list():
            return list(map(str, value))
        case str() | int() | float() | None:
            return value
    return str(value)
