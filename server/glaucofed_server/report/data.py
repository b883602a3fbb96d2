"""The sections on who took part, and what their data held."""

from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.web.pages import UNITS
from glaucofed_server.report.parts import Block, Cell, Table, title
from glaucofed_server.report.reading import RunResults, TaskResults

FLOW = {
    "patients": "Patients",
    "labelled_patients": "With a label",
    "positive_patients": "With glaucoma",
    "scored_patients": "Tested",
    "examinations": "Examinations",
    "scored_examinations": "Examinations tested",
}


def biomarker_title(name: str, *, unit: bool = False) -> str:
    if name not in CATALOGUE:
        return name
    known = CATALOGUE[name]
    shown = unit and UNITS.get(known.unit, known.unit)
    return (known.title or name) + (f" ({shown})" if shown else "")


def flow(run: RunResults) -> Block:
    """Tasks with the same counts share their rows."""
    shared: dict[tuple[tuple[Cell, ...], ...], list[str]] = {}
    for name, task in run.tasks.items():
        counts = ((site, *(task.figure(site, "flow", step) for step in FLOW)) for site in task.sites)
        shared.setdefault(tuple(row for row in counts if any(row[1:])), []).append(name)
    rows: list[list[Cell]] = [[", ".join(names), *row] for counts, names in shared.items() for row in counts]
    return Block(tables=[Table("flow", "Patient flow", ["Task", "Hospital", *FLOW.values()], rows, digits=0)])


def cohorts(run: RunResults) -> Block:
    """Tasks that read the same examinations share a table."""
    shared: dict[tuple[tuple[str, ...], tuple[tuple[Cell, ...], ...]], list[str]] = {}
    for name, task in run.tasks.items():
        header = ("Biomarker", *(f"{site} {part}" for site in task.sites for part in ("mean", "SD")))
        rows = tuple(
            (
                biomarker_title(biomarker, unit=True),
                *(task.figure(site, "cohort", biomarker, part) for site in task.sites for part in ("mean", "sd")),
            )
            for biomarker in task.names("cohort")
        )
        shared.setdefault((header, rows), []).append(name)
    note = "Over examinations, to three significant digits."
    return Block(
        tables=[
            Table(f"{names[0]}.cohort", f"Cohort of {', '.join(names)}", header, rows, note, None, len(rows) > 15)
            for (header, rows), names in shared.items()
        ]
    )


def findings(run: RunResults) -> Block:
    found: dict[tuple[str, str], dict[str, None]] = {}
    for task in run.tasks.values():
        for site, holding in task.holdings.items():
            for kind, field in holding.findings:
                found.setdefault((site, kind), {})[biomarker_title(field)] = None
    rows: list[list[Cell]] = [
        [site, title(kind), [field for field in fields if field != "other"]] for (site, kind), fields in found.items()
    ]
    return Block(
        tables=[Table("findings", "", ["Hospital", "Finding", "Concerns"], rows)],
        notes=[] if rows else ["No hospital reported a finding."],
    )


def problems(name: str, task: TaskResults) -> Block:
    rounds: dict[tuple[str, str, str], list[str]] = {}
    for problem in task.problems:
        rounds.setdefault((problem["site"], problem["step"], problem["cause"]), []).append(str(problem["round"]))
    rows = [[site, step, ", ".join(numbers), cause] for (site, step, cause), numbers in rounds.items()]
    return Block(name, tables=[Table(f"{name}.problems", "", ["Hospital", "Step", "Rounds", "Cause"], rows)])


def privacy(run: RunResults) -> Block:
    masking: list[list[Cell]] = [
        [
            name,
            "Masked" if task.protection.masked else "Not masked: the server saw each hospital's sums",
            [*map(biomarker_title, task.protection.exposed)] if task.protection.masked else "All",
        ]
        for name, task in run.tasks.items()
        if task.history or task.sites
    ]
    spent: list[list[Cell]] = [
        [name, site, float(epsilon)] for name, task in run.tasks.items() for site, epsilon in task.epsilon.items()
    ]
    note = "Masks protect a biomarker only where three or more hospitals hold it."
    return Block(
        tables=[
            Table("masking", "Masking", ["Task", "Sums", "Biomarkers that masks do not protect"], masking, note),
            Table("epsilon", "Differential privacy", ["After task", "Hospital", "Epsilon spent, in all"], spent),
        ],
        notes=[] if spent else ["No differential privacy was used, so the models carry no formal privacy guarantee."],
    )


def record(run: RunResults) -> Block:
    tasks: list[list[Cell]] = [
        [name, task.title, task.status, task.rounds, task.seconds, task.hash] for name, task in run.tasks.items()
    ]
    header = ["Task", "Model", "Status", "Rounds", "Seconds", "SHA-256 of the global weights"]
    return Block(
        tables=[
            Table("tasks", "Models", header, tasks, digits=1),
            Table("versions", "Versions", list(run.versions), [list(run.versions.values())] if run.versions else []),
        ]
    )
