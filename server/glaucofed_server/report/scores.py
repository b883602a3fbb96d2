"""The sections on how the models scored and learned."""

from glaucofed_common.results import ARMS, Curve
from glaucofed_common.web import charts
from glaucofed_server.report.parts import Block, Cell, Chart, Table, title
from glaucofed_server.report.reading import GROUPS, TaskResults

CURVES = {
    "roc": ("ROC", "1 \N{MINUS SIGN} specificity", "Sensitivity"),
    "calibration": ("Calibration", "Predicted risk", "Share with glaucoma"),
}


def curves(name: str, task: TaskResults) -> Block:
    drawn, absent = [], []
    for site in task.sites:
        for kind, (heading, x_label, y_label) in CURVES.items():
            lines = []
            for style, arm in enumerate(ARMS):
                curve = task.leaves.get((site, "curves", arm, kind))
                if isinstance(curve, Curve) and curve.x:
                    lines.append(charts.Line(title(arm), curve.x, curve.y, style=style, marked=kind == "calibration"))
                elif curve and curve.reason:
                    absent.append(f"{heading} at {site}: {curve.reason}.")
            if lines:
                caption = f"{heading} at {site}"
                chart = charts.lines(caption, lines, x_label, y_label, square=True)
                drawn.append(Chart(f"{name}.{site}.{kind}", caption, chart))
    tables = [_metrics(name, task), _subgroups(name, task), _further(name, task)]
    return Block(name, drawn, tables, list(dict.fromkeys(absent)))


def _metrics(name: str, task: TaskResults) -> Table:
    metrics = list(dict.fromkeys(metric for arm in task.arms for metric in task.names(arm)))
    rows: list[list[Cell]] = [
        [site, title(arm), *figures]
        for site in task.sites
        for arm in task.arms
        if any(figures := [task.figure(site, arm, metric) for metric in metrics])
    ]
    note = "The calibration gap is the mean risk less the share with glaucoma." if "calibration_gap" in metrics else ""
    return Table(f"{name}.metrics", "All metrics", ["Hospital", "Model", *map(title, metrics)], rows, note, folded=True)


def _subgroups(name: str, task: TaskResults) -> Table:
    rows: list[list[Cell]] = [
        [title(kind), group, *(task.figure(site, "subgroups", kind, group, "auc") for site in task.sites)]
        for kind in task.names("subgroups")
        for group in task.names("subgroups", kind)
    ]
    header = ["By", "Group", *task.sites]
    return Table(f"{name}.subgroups", "The federated model's AUC in subgroups", header, rows, folded=True)


def _further(name: str, task: TaskResults) -> Table:
    """Whatever a kind of task reports that no other table shows."""
    paths = dict.fromkeys(
        path[1:]
        for path in task.leaves
        if path[1] not in (*GROUPS, *task.arms) or (path[1] == "gain" and path[-1] not in ("alone", "baseline"))
    )
    rows: list[list[Cell]] = [
        [" / ".join(map(title, path)), *(task.figure(site, *path) for site in task.sites)] for path in paths
    ]
    note = "A gain is the federated model's score less that of the model named."
    if "attention" in task.names():
        note += " Attention is the share of Grad-CAM heat on a place, beside a random network's and the place's area."
    return Table(f"{name}.further", "Further figures", ["Figure", *task.sites], rows, note, folded=True)


def learning(tasks: dict[str, TaskResults]) -> Block:
    drawn, wide = [], sum(bool(task.history) for task in tasks.values()) <= 2
    for name, task in tasks.items():
        steps: dict[str, dict[int, float]] = {}
        for place, entry in enumerate(task.history, 1):
            steps.setdefault(entry["step"], {})[place] = entry["loss"]
        lines = [
            charts.Line(title(step) if len(steps) > 1 else "", [*points], [*points.values()], marked=len(points) < 25)
            for step, points in steps.items()
        ]
        if lines:
            chart = charts.lines(f"Training loss of {name}", lines, "Round", "Training loss", wide=wide)
            drawn.append(Chart(f"{name}.learning", name, chart))
    return Block(charts=drawn)
