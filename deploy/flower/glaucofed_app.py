"""glaucofed's ServerApp, given the path of a run file in place of its content."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from glaucofed_common.config import load
from glaucofed_common.errors import InputError
from glaucofed_common.runfile import Run
from glaucofed_server.app import app

server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    for key in "run-file", "out":
        if not Path(str(config[key])).is_absolute():
            raise InputError(f"--run-config: give `{key}` as an absolute path on the SuperLink's machine")
    run = load(Run, Path(str(config["run-file"])))
    Path(str(config["out"])).mkdir(parents=True, exist_ok=True)
    app(grid, Context(context.run_id, context.node_id, {}, context.state, {**config, "run": run.model_dump_json()}))
