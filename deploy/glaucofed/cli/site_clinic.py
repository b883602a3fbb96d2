"""A site's answers about its own patients."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from glaucofed.cli.research import check_out
from glaucofed.cli.site import Folder

commands = typer.Typer()

PATIENT = "The clinic's own id of the patient."


class Side(StrEnum):
    right = "right"
    left = "left"


@commands.command()
def ask(
    folder: Folder,
    patient: Annotated[str, typer.Argument(help=PATIENT)],
    question: Annotated[str, typer.Argument(help='Such as "is the field getting worse?"')],
    eye: Annotated[Side | None, typer.Option(help="Default: the eye that the question names, or both.")] = None,
) -> None:
    """Answer a question about a patient's eye from its record. It gives no treatment advice."""
    from glaucofed_clients.clinic import answers, wording
    from glaucofed_clients.clinic.facts import eye_facts
    from glaucofed_clients.clinic.record import stored_record
    from glaucofed_clients.clinic.understanding import understand
    from glaucofed_clients.site import Site

    site = Site.open(folder)
    record = stored_record(site, site.store.pseudonym(patient))
    asked = understand(question, record.biomarkers)
    for facts in eye_facts(answers.for_question(record, asked), eye or asked.side):
        answer = answers.answer(asked, facts)
        print(f"{wording.eye_name(facts.side)}: {answer.text}" if answer.answered else answer.text)
        if not answer.answered:
            break


@commands.command()
def fhir(
    folder: Folder,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    patient: Annotated[str | None, typer.Option(help=f"{PATIENT} Default: all patients.")] = None,
    task: Annotated[str | None, typer.Option(help="Default: the model that the clinic page leads with.")] = None,
) -> None:
    """Export each eye's risk as a FHIR R4 RiskAssessment, in one Bundle."""
    from glaucofed_clients.clinic.fhir import OPENING, bundle, risk_entries
    from glaucofed_clients.site import Site
    from glaucofed_common.files import write_file

    site = Site.open(folder)
    check_out(out, OPENING, "an earlier export")
    entries = list(risk_entries(site, None if patient is None else site.store.pseudonym(patient), task))
    write_file(out, bundle(entries))
    print(f"Wrote {len(entries):,} RiskAssessments to {out}. The file holds patients' ids.")


@commands.command()
def clinic(folder: Folder) -> None:
    """Serve only the clinic page and the gRPC service, until Ctrl-C. `site start` serves them too."""
    import threading

    from glaucofed_clients.clinic.service import running
    from glaucofed_clients.site import Site

    with running(Site.open(folder)) as served:
        print(f"Clinic page: {served.link}\ngRPC: {served.grpc}", flush=True)
        threading.Event().wait()
