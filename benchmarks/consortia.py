"""Running a biomarker task on tables that are in memory, through the real store, exit and masking."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from pandas import DataFrame
from sklearn.metrics import roc_auc_score

from benchmarks.timing import real_data
from glaucofed.simulation.grid import run_in_process
from glaucofed_clients.assess import assess
from glaucofed_clients.checks.leaks import leaking_columns
from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.modelfolder import Model, load_model
from glaucofed_common.results import RESULTS, Results
from glaucofed_common.runfile import Run

EXAMPLES = Path(__file__).parents[1] / "deploy" / "examples"
HOSPITALS = ("kim", "parra", "papila", "budapest")
ROLES = ("patient", "eye", "date", "sex", "device", "label", "label_disc", "label_field")
TASK = "diagnosis"
PUBLISHED_ONLY = {"folds": 2, "repeats": 1}  # where only the published model is scored, the fewest folds will do


@contextmanager
def workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def public_site(folder: Path, name: str, salt: str | None = None) -> Site:
    site = Site.create(folder / name, name, salt=salt or name)
    import_file(site, EXAMPLES / f"{name}.toml", data=real_data())
    return site


def table_of(site: Site) -> DataFrame:
    """A site's labelled rows, as `table_site` takes them. A column whose presence gives the label away is left out."""
    exams = site.exams().dropna(subset="label")
    names = [column for column in exams if column in CATALOGUE]
    names = sorted({*names} - {*leaking_columns(exams, names)})
    return exams[["eye", "label", *names]].assign(patient="p" + exams["draw"].astype(str))


def table_site(folder: Path, name: str, table: DataFrame) -> Site:
    """Columns that the catalogue lacks are declared."""
    site = Site.create(folder / name, name, salt=name)
    table.to_csv(folder / f"{name}.csv", index=False)
    declared = {column: {"unit": "1", "category": "other"} for column in table if column not in (*ROLES, *CATALOGUE)}
    source = {"table": f"{name}.csv", "columns": {column: column for column in table}, "biomarkers": declared}
    (folder / f"{name}.toml").write_text(tomli_w.dumps(source))
    import_file(site, folder / f"{name}.toml")
    return site


@dataclass(frozen=True)
class Trained:
    model: Model  # the global one; a site's own is `site.models.load(TASK)`
    results: dict[str, Results]  # from each site's own folder

    def auc(self, site: str, arm: str) -> float:
        return self.results[site][f"{arm}/auc"].value


def make_run(sites: list[Site], seed: int = 0, privacy: Mapping | None = None, **settings) -> Run:
    task = {"name": TASK, "node": "tabular", "model": "mlp", **settings}
    names = [{"name": site.name} for site in sites]
    return Run.model_validate({"seed": seed, "privacy": privacy, "sites": names, "tasks": [task]})


def train(sites: list[Site], **settings) -> Trained:
    with workspace() as out:
        run_in_process(make_run(sites, **settings), sites, out)
        model = load_model(out / "models" / TASK)
    return Trained(model, {site.name: RESULTS.validate_json(site.results_file(TASK).read_bytes()) for site in sites})


def auc(model: Model, table: DataFrame) -> float:
    risks = assess(model, table)["risk"]
    return float(roc_auc_score(table["label"][risks.notna()], risks.dropna()))
