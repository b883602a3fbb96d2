"""Installed outside the checkout, the demo runs the whole loop."""

import json
import re
import site
import subprocess
import sys
import venv

import pytest

from tests.guides import ROOT

pytestmark = pytest.mark.system


def install(folder, *what):
    """A new environment that sees this one's libraries, but not its editable glaucofed: that is a .pth file."""
    venv.create(folder)
    (next(folder.glob("lib/*/site-packages")) / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    pip = [folder / "bin/python", "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--ignore-installed"]
    subprocess.run([*pip, *what], check=True, cwd=folder)
    where = [folder / "bin/python", "-c", "import glaucofed_clients as g; print(g.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(folder))
    return folder / "bin"


def demo(programs, folder):
    done = subprocess.run([programs / "glaucofed", "demo"], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "synthetic" in done.stdout
    assert (folder / done.stdout.split()[-1]).name == "report.html"
    assert "ynthetic" in (folder / done.stdout.split()[-1]).read_text()
    return done.stderr, json.loads((folder / "out/demo/results.json").read_text())


def test_from_a_wheel_and_from_git_the_demo_gives_the_same_models(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, cwd=tmp_path)
    programs = install(tmp_path / "wheel", *tmp_path.glob("*.whl"))
    shown, results = demo(programs, tmp_path / "wheel")

    assert {task["node"] for task in results["tasks"].values()} == {"tabular", "imaging", "vessel", "fusion"}
    for name, task in results["tasks"].items():
        assert task["problems"] == []
        assert set(task["mean"]) >= {"federated", "alone", "baseline", "pooled"}, name
    assert results["tasks"]["diagnosis"]["mean"]["federated"]["auc"] > 0.8
    assert any(ours != plain for ours, plain in re.findall(r"([\d.]+) with the preference, ([\d.]+) without", shown))

    _, again = demo(install(tmp_path / "git", f"git+file://{ROOT}"), tmp_path / "git")
    assert {n: task["hash"] for n, task in again["tasks"].items()} == {
        n: t["hash"] for n, t in results["tasks"].items()
    }
