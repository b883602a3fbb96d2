"""The ServerApp. Its run config holds `run` (the run file as JSON), `out` (a folder) and two switches.

`report = false` writes no report, and `resumable = false` checkpoints no rounds.
"""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from glaucofed_common.runfile import Run
from glaucofed_server.controller import execute

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    run = Run.model_validate_json(str(config["run"]))
    report, resumable = (bool(config.get(switch, True)) for switch in ("report", "resumable"))
    execute(run, grid, Path(str(config["out"])), report=report, resumable=resumable)
