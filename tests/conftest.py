import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import glaucofed_common  # noqa: F401  (switches telemetry off)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets."""
    if not os.environ.get("GLAUCOFED_DATA"):
        pytest.skip("GLAUCOFED_DATA is not set")
    return Path(os.environ["GLAUCOFED_DATA"])


@pytest.fixture(scope="session")
def cli():
    """Run `glaucofed` in a new process, and check its exit code."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "glaucofed", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def seeded_noise(monkeypatch):
    """For a test of what a private run learns, which would otherwise fail now and then by chance."""
    monkeypatch.setattr("glaucofed_clients.privacy._uniform", np.random.default_rng(0).random)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skipped test is a failure, unless it needs a GPU."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
