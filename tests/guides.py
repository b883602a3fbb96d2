"""Runs the `sh` blocks of a guide as a reader would type them."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent
PORTS = iter(range(10_000 + os.getpid() % 80 * 100, 20_000))  # two test runs at once start apart


def blocks(page, section=None):
    """The `sh` blocks of a page such as "docs/data.md", or of the part of it under one `##` heading."""
    text = (ROOT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    found = re.findall(r"^```sh\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no sh block there"
    return found


def free_port():
    """Never the same one twice, and none that the system or a site would choose before its server starts."""
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


def wait_for(condition, seconds=120, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return value


class Terminal:
    """One bash in `folder`, as a context manager.

    Variables, the working folder and `&` jobs last from block to block, and the jobs are ended on exit. A command
    that fails ends the test. `replace` swaps text in every block, such as a guide's fixed port for a free one.
    """

    def __init__(self, folder, replace=None, env=None):
        self.folder, self.replace = Path(folder), replace or {}
        self.scratch = self.folder / f".terminal-{id(self)}"
        self.scratch.mkdir(parents=True)
        self.log = self.scratch / "output"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self.log.open("ab") as output:
            self.shell = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                text=True,
                cwd=self.folder,
                env={**os.environ, "PATH": path, "COLUMNS": "200", **(env or {})},
                start_new_session=True,
            )

    def run(self, block, seconds=300):
        """Type one block, wait for it, and return what the terminal showed meanwhile."""
        for old, new in self.replace.items():
            block = block.replace(old, str(new))
        script, done = self.scratch / "block.sh", self.scratch / "done"
        script.write_text(block)
        done.unlink(missing_ok=True)
        start, end = self.log.stat().st_size, time.monotonic() + seconds
        self.shell.stdin.write(f"source '{script}' </dev/null\ntouch '{done}'\n")
        self.shell.stdin.flush()
        while not done.exists() and self.shell.poll() is None and time.monotonic() < end:
            time.sleep(0.05)
        shown = self.log.read_bytes()[start:].decode(errors="replace")
        assert done.exists(), f"this block failed or did not end:\n{block}\n{shown}"
        assert "Traceback" not in shown, shown
        return shown

    def follow(self, page, section=None):
        """Type all blocks of a page or section, and return what they showed."""
        return "".join(self.run(block) for block in blocks(page, section))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.shell.pid, signal.SIGTERM)
            self.shell.wait()
            for _ in range(100):
                os.killpg(self.shell.pid, 0)
                time.sleep(0.05)
            os.killpg(self.shell.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self.shell.stdin.close()
