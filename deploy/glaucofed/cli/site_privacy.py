"""What has left a site, and what can."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from glaucofed.cli.research import check_out
from glaucofed.cli.site import Folder, Json
from glaucofed_common.files import write_file

commands = typer.Typer()


@commands.command()
def audit(
    folder: Folder,
    last: Annotated[int, typer.Option(min=0, help="How many entries to show; 0 shows all. All are verified.")] = 20,
    as_json: Json = False,
) -> None:
    """Show and verify the record of everything that left the site."""
    from glaucofed_clients.audit import AuditLog
    from glaucofed_clients.site import Site

    entries = list(AuditLog(Site.open(folder)).entries())
    if as_json:
        print(json.dumps({"verified": len(entries), "entries": entries[-last:]}))
        return
    for entry in entries[-last:]:
        print(f"{entry['number']:6}  {entry['time']}  {entry['bytes']:9,} B  {_summary(entry)}")
    if entries:
        print(f"All {len(entries):,} entries verify. The newest hash is {entries[-1]['hash']}")
    else:
        print("Nothing has left this site.")


def _summary(entry: Mapping[str, Any]) -> str:
    match entry["reply"]:
        case "step":
            parts = [f"{entry['task']}: {entry['step']} {entry['round']}"]
            if entry["sums"]:
                parts.append(f"{'masked' if entry['masked'] else 'unmasked'} sums ({', '.join(entry['sums'])})")
            parts += [f"{entry['results']} results"] if entry["results"] else []
            parts += [f"{len(entry['withheld'])} withheld"] if entry["withheld"] else []
            text = ", ".join(parts)
        case "describe":
            text = f"{entry['task']}: the names of what this site holds"
        case "refused":
            text = f"refused: {entry['sent']['cause']}"
        case "keys" | "shares" | "unmask":
            text = f"masking: {entry['reply']}"
        case _:
            text = entry["reply"]
    return "".join(letter if letter.isprintable() else "?" for letter in text)  # the server chose some of these words


@commands.command()
def review(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Default: review.html in the site.")] = None,
) -> None:
    """Write the page for the hospital's security reviewer, from this site's real configuration."""
    from glaucofed_clients.review.page import review_page
    from glaucofed_clients.site import Site

    page = review_page(Site.open(folder))
    if out:
        check_out(out, "".join(page.partition("<title>Security review")[:2]), "an earlier review")
    write_file(out := out or folder / "review.html", page)
    print(f"Review: {out}")
