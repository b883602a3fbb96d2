"""The controller's process: it takes one run to its ending, from wherever its checkpoints stand."""

import logging
import os
import sys
from pathlib import Path

import httpx

from glaucofed_common.errors import Failure
from glaucofed_common.logs import start_logging
from glaucofed_common.processes import end_with_parent
from glaucofed_server import events
from glaucofed_server.controller import execute
from glaucofed_server.hosting.jobs import Job
from glaucofed_server.hosting.link import LinkGrid

log = logging.getLogger("glaucofed_server.hosting.controller")


def _as_fields(record: logging.LogRecord) -> bool:
    """Log an event as its name, with its facts as fields."""
    facts = dict(vars(record).pop("entry"))
    record.msg, record.args = facts.pop("event"), None
    vars(record).update({key: value for key, value in facts.items() if key != "time"})
    return True


def main(folder: str, socket: str) -> None:
    end_with_parent()
    start_logging()
    events.LOGGER.addFilter(_as_fields)
    job = Job(Path(folder))
    try:
        grid = LinkGrid(Path(socket))
        execute(job.run, grid, job.folder, grid.name)
    except httpx.HTTPError as error:
        log.warning("lost the SuperLink: %s", error, extra={"run": job.name})
        sys.exit(os.EX_TEMPFAIL)
    except (Failure, OSError) as failure:
        job.end("failed", str(failure))
    except Exception as error:
        log.exception("the controller failed", extra={"run": job.name})
        job.end("failed", f"the controller failed with {type(error).__name__}: {error}; the server's log has more")
    else:
        job.end("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
