"""The researcher's commands: demo, simulate and predict."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from glaucofed_common.errors import InputError
from glaucofed_common.files import csv_text, write_file

NAMES_SHOWN = 50

commands = typer.Typer()

RunFile = Annotated[Path, typer.Argument(metavar="RUN.toml", help="The run file: sites and tasks.")]
Out = Annotated[Path, typer.Option(help="The folder for results, models and the report.")]
Data = Annotated[Path | None, typer.Option(help="Where data paths start. By default, each source file's folder.")]


@commands.command()
def demo(out: Out = Path("out/demo")) -> None:
    """Run the whole system on three synthetic hospitals: devices, broker, training and preferences."""
    from glaucofed.cli.display import progress, show_results

    with progress():
        from glaucofed.simulation.demo import run_demo

        results = run_demo(out)
    show_results(results, out)


@commands.command()
def simulate(
    run: RunFile,
    out: Out,
    data: Data = None,
    runtime: Annotated[
        Literal["local", "flower"], typer.Option(help="In this process, or a process per site behind a SuperLink.")
    ] = "local",
) -> None:
    """Train a run file's tasks across simulated hospitals, beside training alone, a baseline and pooled data."""
    from glaucofed.cli.display import progress, show_results
    from glaucofed.simulation import runner

    with progress():
        results = runner.simulate(run, out, data, runtime)
    show_results(results, out)


@commands.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL_DIR", help="A model folder, such as OUT/models/TASK.")],
    source: Annotated[Path, typer.Argument(metavar="SOURCE.toml", help="A source file, or a bare table.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write one line per input row.")],
    data: Data = None,
) -> None:
    """Give each row of a table, or each photo, a risk of glaucoma. No labels are needed."""
    from glaucofed import prediction
    from glaucofed.cli.display import progress

    check_out(out, csv_text(prediction.COLUMNS, []), "a file of predictions")
    with progress():
        lines = prediction.predict(model, source, data)
    write_file(out, csv_text(prediction.COLUMNS, lines.itertuples(index=False, name=None)))
    for title, key in ("Biomarkers used", "used"), ("Columns not read", "ignored"):
        if names := lines.attrs[key]:
            print(f"{title}: {', '.join(names[:NAMES_SHOWN])}{' and more' * (len(names) > NAMES_SHOWN)}")
    unit = "rows" if lines["row"].is_unique else "eyes"
    print(f"Assessed {lines['risk'].count()} of {len(lines)} {unit}: {out}")


def check_out(out: Path, opening: str, what: str) -> None:
    """A command may replace an empty file, or its own earlier output, which starts with `opening`."""
    if not out.exists():
        above = next(folder for folder in out.absolute().parents if folder.exists())
        if not above.is_dir():
            raise InputError(f"--out: {above} is not a folder; name a file in one")
        return
    if out.is_file():
        with out.open(errors="replace", newline="") as file:
            if file.read(len(opening)) in ("", opening):
                return
    raise InputError(f"--out: {out} exists and is not {what}; name another")
