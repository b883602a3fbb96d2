"""A hospital's own files: tables, photos, DICOM, Humphrey XML and FHIR."""

from glaucofed_clients.ingest.exams import read_exams
from glaucofed_clients.ingest.importing import import_file
from glaucofed_clients.ingest.report import ImportReport

__all__ = ["ImportReport", "import_file", "read_exams"]
