"""The container and systemd files, as far as they can be checked with no engine and no running systemd."""

import configparser
import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer
import yaml

from glaucofed.cli.main import app
from tests.guides import ROOT

DEPLOY = ROOT / "deploy"
UNITS = sorted(DEPLOY.glob("*/*.service"))
DOCKERFILE = [line.split(" ", 1) for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line[:1].isupper()]


def check_command(words):
    """Parse a command line without running it."""
    group, name, *arguments = words
    command = typer.main.get_command(app).commands[group].commands[name]
    assert command.make_context(name, arguments).params["folder"]


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_systemd_accepts_a_unit_and_the_program_its_command(unit, tmp_path):
    text = unit.read_text().replace("/opt/glaucofed/bin", str(Path(sys.executable).parent))
    copy = tmp_path / unit.name.replace("@", "@north")
    copy.write_text(text)
    verdict = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True, check=False)
    assert verdict.returncode == 0 and copy.name not in verdict.stderr, verdict.stderr
    settings = configparser.ConfigParser(interpolation=None)
    settings.read_string(text)
    program, *words = shlex.split(settings["Service"]["ExecStart"])
    if Path(program).name != "mosquitto":
        check_command(words)


def test_compose_starts_real_commands_on_declared_volumes():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    assert json.loads(dict(DOCKERFILE)["ENTRYPOINT"]) == ["glaucofed"]
    assert compose["services"].keys() == {"server", "site"}
    for service in compose["services"].values():
        check_command(service["command"])
        assert (DEPLOY / service["build"]["context"] / service["build"]["dockerfile"]).is_file()
        volume, mounted = service["volumes"][0].split(":")
        assert volume in compose["volumes"] and service["command"][-1].startswith(f"{mounted}/")


def test_what_the_dockerfile_copies_builds_the_whole_package(tmp_path):
    allowed = [line[1:] for line in (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines() if line[:1] == "!"]
    copied = [
        name for word, rest in DOCKERFILE if word == "COPY" and "--from" not in rest for name in rest.split()[:-1]
    ]
    for name in allowed:
        assert any(Path(name).is_relative_to(source) for source in copied), name
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        names = set(wheel.namelist())
    assert {"glaucofed/cli/main.py", "glaucofed_server/hosting/templates/overview.html"} <= names
    assert {"glaucofed_clients/agent/loop.py", "glaucofed_common/catalogue.toml"} <= names
