"""The researcher's commands: demo, simulate and predict."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from glaucofed_common.errors import InputError
from glaucofed_common.files import csv_text, write_file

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

    header = csv_text(prediction.COLUMNS, []).encode()
    if out.is_dir() or (out.is_file() and out.stat().st_size and not out.read_bytes().startswith(header.strip())):
        raise InputError(f"--out: {out} exists and is not a file of predictions; name another")
    lines = prediction.predict(model, source, data)
    write_file(out, csv_text(prediction.COLUMNS, lines.itertuples(index=False, name=None)))
    print(f"Assessed {lines['risk'].count()} of {len(lines)} rows: {out}")
