"""The study of which biomarker sets diagnose best."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from glaucofed.cli.research import Data, Out, RunFile

commands = typer.Typer()


@commands.command()
def compare(
    run: RunFile,
    out: Out,
    data: Data = None,
    study: Annotated[
        Literal["sets", "sequences"],
        typer.Option(help="Sets of biomarkers, or the TRI-LSTM against an RNN, an LSTM and logistic regression."),
    ] = "sets",
) -> None:
    """Rank sets of biomarkers by how well they diagnose, at one site or across several, and say which differ."""
    from glaucofed import comparison
    from glaucofed.cli.display import progress

    with progress():
        results = comparison.compare(run, out, data, study)
    console = Console(markup=False, highlight=False, soft_wrap=True)
    for name, task in results["tasks"].items():
        _show(console, name + (", on synthetic data" if results["synthetic"] else ""), task["comparison"])
    console.print(f"Report: {out / 'report.html'}\nTables: {out / 'ranking.csv'}, {out / 'pairs.csv'}")


def _show(console: Console, title: str, comparison: Mapping[str, Any]) -> None:
    columns = "rank", "name", "ranked by", "AUC (95% interval)", "paper's", "patients"
    table = Table(*columns, title=title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for line in comparison["ranking"]:
        auc = "{value:.3f} ({low:.3f}-{high:.3f})".format(**line["auc"])
        paper = f"{line['paper_auc']['value']:.3f}" if line["paper_auc"] else "-"
        table.add_row(str(line["rank"]), line["name"], f"{line['ranked_by']:.3f}", auc, paper, str(line["patients"]))
    console.print(table, soft_wrap=False)
    for pair in comparison["pairs"]:
        console.print(pair["verdict"] if pair["differ"] else "{first} against {second}. {verdict}".format(**pair))
    for entrant in comparison["not_held"]:
        console.print("{name} is not held: {reason}.".format(**entrant))
    console.print("", *comparison["notes"], "", sep="\n")
