"""Small sites with drawn images."""

from glaucofed.synthetic import cohort, write_source
from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common.policy import Policy

SMALL = {
    "name": "vessels",
    "node": "vessel",
    "model": "unet",
    "size": 192,
    "width": 16,
    "learning_rate": 0.06,
    "rounds": 3,
    "steps": 2,
}


def imaged_site(folder, name, patients, *pictures, **policy):
    site = Site.create(folder / name, name, salt=name, policy=Policy(**{"min_patients": 1, **policy}))
    table = cohort(patients, hospital=name, eyes=1, biomarkers=(), folder=folder / "drawn", pictures=pictures, size=128)
    import_file(site, write_source(table, folder / f"{name}.toml"))
    return site
