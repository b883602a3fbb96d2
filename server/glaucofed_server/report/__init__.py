"""The run report: one offline page, with its figures as SVG and its tables as CSV. It reads `results.json` alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from glaucofed_common.config import parse
from glaucofed_common.files import check_format, write_file
from glaucofed_common.web.pages import render
from glaucofed_server.report import data, scores, studies
from glaucofed_server.report.answer import answer
from glaucofed_server.report.parts import Block, Section
from glaucofed_server.report.reading import RunResults, TaskResults
from glaucofed_server.results import FILE, FORMAT, read_results

PAGE, FOLDER = "report.html", "report"


def write_report(out: Path) -> Path:
    """Write `report.html` and the folder `report` beside `out`'s results. Gives the page's path."""
    results = read_results(out)
    check_format(results.get("format"), FORMAT, out / FILE)
    run = parse(RunResults, results, out / FILE)
    answers = {name: found for name, task in run.tasks.items() if (found := answer(name, task))}
    sections = [section for section in _sections(run) if section.blocks]
    if not answers:  # a study opens with its ranking
        sections.sort(key=lambda section: section.anchor != "ranking")
    settings = tomli_w.dumps(_without_nulls(run.settings))

    blocks = [found.block for found in answers.values()] + [block for section in sections for block in section.blocks]
    files = {f"{chart.name}.svg": str(chart.svg) for block in blocks for chart in block.charts}
    files |= {f"{table.name}.csv": table.csv() for block in blocks for table in block.tables if table.rows}
    for name, content in files.items():
        write_file(out / FOLDER / name, content, durable=False)
    page = render(__name__, "report.html", run=run, answers=answers, sections=sections, settings=settings)
    write_file(out / PAGE, page, durable=False)
    return out / PAGE


def _sections(run: RunResults) -> list[Section]:
    def each(build: Callable[[str, TaskResults], Block]) -> list[Block]:
        return [block for name, task in run.tasks.items() if (block := build(name, task))]

    return [
        Section(
            "problems",
            "Problems during the run",
            "Hospitals that were late, declined or failed. Those rounds went on without them.",
            each(data.problems),
        ),
        Section(
            "patients",
            "Patients",
            "Both eyes and all visits of a patient stay together, in training or in testing.",
            list(filter(None, [data.flow(run), data.cohorts(run)])),
        ),
        Section(
            "findings",
            "Data findings",
            "What each hospital's checks found in its own data. The details stay at the hospital.",
            [data.findings(run)],
        ),
        Section(
            "curves",
            "ROC, calibration and all metrics",
            "On test patients, within each hospital. A calibrated model follows the diagonal.",
            each(scores.curves),
        ),
        Section(
            "learning",
            "Learning curves",
            "The loss on training patients, averaged over hospitals. It shows convergence, not accuracy.",
            list(filter(None, [scores.learning(run.tasks)])),
        ),
        Section(
            "ranking",
            "Ranking",
            "Two rows differ only where their paired comparison says so. Where it does not, they may still differ.",
            each(studies.ranking),
        ),
        Section(
            "relations",
            "Relations between biomarkers",
            "What helps the model to predict what.",
            each(studies.relations),
        ),
        Section(
            "preferences",
            "Preferences and their effect",
            "Hospitals try each candidate on validation patients, and it is kept only where it helps.",
            each(studies.preferences),
        ),
        Section("privacy", "Privacy", "Only sums and summary figures left the hospitals.", [data.privacy(run)]),
        Section(
            "repeat",
            "Repeating this run",
            "Without privacy noise, the same settings, data and versions give the same hashes on the same machine.",
            [data.record(run)],
        ),
    ]


def _without_nulls(value: Any) -> Any:
    """TOML has no null: an absent key says the same."""
    if isinstance(value, dict):
        return {key: _without_nulls(entry) for key, entry in value.items() if entry is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
