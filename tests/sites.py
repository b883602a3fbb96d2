"""Sites and runs for tests."""

from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common.policy import Policy
from glaucofed_common.runfile import Run


def make_site(folder, name, frame, **policy):
    """A site at `folder/name` that holds a frame whose columns are roles and catalogue names."""
    site = Site.create(folder / name, name, salt=name, policy=Policy(**policy))
    table = folder / f"{name}.csv"
    frame.to_csv(table, index=False)
    import_file(site, table)
    return site


def make_run(sites, *tasks, **settings):
    entries = [{"name": site.name} for site in sites]
    return Run.model_validate({"sites": entries, "tasks": tasks, **settings})
