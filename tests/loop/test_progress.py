from PIL import Image
from typer.testing import CliRunner

from glaucofed.cli.main import app
from glaucofed.synthetic import draw_fundus


def test_only_a_long_job_tells_how_far_it_has_come(tmp_path, monkeypatch):
    files = [str(tmp_path / f"{seed}.png") for seed in range(2)]
    for seed, file in enumerate(files):
        Image.fromarray(draw_fundus(seed).image).save(file)
    for seconds, told in (3600, []), (0, ["images measured: 1 of 2", "images measured: 2 of 2"]):
        monkeypatch.setattr("glaucofed_clients.progress.SECONDS", seconds)
        result = CliRunner().invoke(app, ["vessels", *files, "--out", str(tmp_path / "out")], catch_exceptions=False)
        assert result.stderr.splitlines() == told and "Measured 2 of 2" in result.stdout
