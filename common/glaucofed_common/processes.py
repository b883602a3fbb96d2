"""Long-lived processes: one per folder, with children that never outlive their parent."""

import fcntl
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from glaucofed_common.config import Settings
from glaucofed_common.errors import Failure
from glaucofed_common.files import write_file

Child = subprocess.Popen[bytes]


def spawn(module: str, *arguments: object) -> Child:
    """Start `python -m module`, which calls `end_with_parent`. Ctrl-C reaches the parent alone."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)


def end_with_parent() -> None:
    """Exit as soon as the parent closes our standard input, which its death does too."""
    threading.Thread(target=_exit_at_end_of_input, daemon=True).start()


def _exit_at_end_of_input() -> None:
    os.read(0, 1)
    os._exit(0)


def end(child: Child) -> None:
    """All that our processes write is written atomically, so they need no warning."""
    child.kill()
    child.communicate()


def stop_signal() -> threading.Event:
    """An event that Ctrl-C and SIGTERM set."""
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        # From a new thread, because the handler may interrupt a wait that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@contextmanager
def locked(path: Path, busy: str, patience: float = 3) -> Iterator[None]:
    """Hold a lock that ends with the process. If another keeps it for `patience` seconds, fail with `busy`."""
    with path.open("a") as file:
        for _ in range(int(patience / 0.02)):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        else:
            raise Failure(busy)
        yield


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def free_port() -> int:
    """A port below those that the system hands out by itself, so that it is still free when its server starts."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise Failure("no free port was found between 20000 and 32000")


def write_state(path: Path, state: BaseModel) -> None:
    """Say what this process is doing, for a status command. A full disk must not stop the work itself."""
    with suppress(OSError):
        write_file(path, state.model_dump_json(), durable=False)


def read_state(kind: type[Settings], path: Path) -> Settings:
    """What `write_state` left; the defaults where a power cut or a first start left nothing."""
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return kind()
