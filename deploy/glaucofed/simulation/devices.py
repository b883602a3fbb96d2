"""Five simulated instruments that send a table's examinations to a site, through its real broker."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from glaucofed_clients.edge.device import Device, make_reading
from glaucofed_clients.edge.setup import add_device, check_broker
from glaucofed_clients.records import LABELS
from glaucofed_clients.site import Site
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.files import csv_text, write_file
from glaucofed_common.proto.device_pb2 import Reading

TIMEOUT = 60  # seconds without progress
CHUNK = 200  # readings written to an outbox at once
FIRST_DAY = pd.Timestamp("2000-01-01")  # of a table without dates
OPENING = timedelta(hours=9)


@dataclass(frozen=True)
class Instrument:
    title: str
    categories: tuple[str, ...]  # of the biomarkers that it measures
    image: str | None = None


# In the order of a visit. The OCT also takes every category that no other instrument has.
INSTRUMENTS = {
    "cuff": Instrument("blood-pressure cuff", ("systemic", "demographic")),
    "tonometer": Instrument("tonometer", ("pressure", "anatomy")),
    "perimeter": Instrument("perimeter", ("field", "quality")),
    "camera": Instrument("fundus camera", (), "photo"),
    "oct": Instrument("OCT and OCTA", (), "angiogram"),
}


@dataclass(frozen=True)
class Instruments:
    """Running devices, by their key in INSTRUMENTS."""

    devices: Mapping[str, Device]
    known: Mapping[str, Biomarker]

    def send(self, table: pd.DataFrame) -> dict[str, int]:
        """Send every examination, and wait until the site has them all. Gives each instrument's number of readings.

        `table` has `patient`, `eye` and biomarkers, and may have `date`, `device` and the paths `photo` and
        `angiogram`. Labels are not sent: devices know no diagnoses. Sending a table again has no effect.
        """
        visits, counts = dated(table), dict.fromkeys(self.devices, 0)
        for kind, device in self.devices.items():
            readings = self._readings(kind, visits)
            while chunk := list(islice(readings, CHUNK)):
                device.record(*chunk)
                counts[kind] += len(chunk)
        for device in self.devices.values():
            device.flush(TIMEOUT)
        return counts

    def risks(self, kind: str, exam: Mapping[Any, Any], task: str | None = None) -> tuple[float | None, float | None]:
        """What one instrument computes from its own measures of an examination: with the preference, and without.

        Waits until the instrument has the site's model.
        """
        update = self.devices[kind].wait_for_model(task, timeout=TIMEOUT)
        reading = [make_reading("", self._values(self._measures(kind, exam), exam))]
        return update.risk(reading), update.without_preference().risk(reading)

    def _readings(self, kind: str, visits: pd.DataFrame) -> Iterator[Reading]:
        names, image = self._measures(kind, visits), INSTRUMENTS[kind].image
        offset = OPENING + timedelta(minutes=10 * list(INSTRUMENTS).index(kind))
        if kind == "cuff" and names:
            # One reading serves both eyes, unless the table gives them different values.
            visits = visits.drop_duplicates(["patient", "date", *names])
            visits = visits.assign(eye=visits["eye"].where(visits.duplicated(["patient", "date"], keep=False), ""))
        for row in visits.to_dict("records"):
            images = {image: Path(row[image]).read_bytes()} if image and pd.notna(row.get(image)) else {}
            values = self._values(names, row)
            if values or images:
                taken = datetime.fromisoformat(row["date"]) + offset
                eye = (row["eye"] or None) if pd.notna(row["eye"]) else "unknown"
                reading = make_reading(row["patient"], values, eye=eye, taken_at=taken, **images)
                reading.device_model = row["device"] if pd.notna(row.get("device")) else ""
                reading.id = hashlib.sha256(reading.SerializeToString()).hexdigest()[:32]
                yield reading

    def _measures(self, kind: str, columns: Mapping[Any, Any] | pd.DataFrame) -> list[str]:
        owners = {category: key for key, instrument in INSTRUMENTS.items() for category in instrument.categories}
        return [name for name in self.known if name in columns and owners.get(self.known[name].category, "oct") == kind]

    def _values(self, names: list[str], row: Mapping[Any, Any]) -> dict[str, tuple[float, str]]:
        return {name: (float(row[name]), self.known[name].unit) for name in names if pd.notna(row[name])}


@contextmanager
def instruments(site: Site) -> Iterator[Instruments]:
    """Add the five to a site whose broker runs, as `sim-cuff` and so on, and switch them on."""
    check_broker(site)
    with ExitStack() as stack:
        scratch, devices = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for kind in INSTRUMENTS:
            add_device(site, f"sim-{kind}", scratch / kind, local=True)
        for kind, instrument in INSTRUMENTS.items():
            devices[kind] = stack.enter_context(Device(scratch / kind, f"Simulated {instrument.title}"))
        yield Instruments(devices, site.store.biomarkers())


def dated(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an ISO date in every row, since a reading needs one.

    An interval counts from FIRST_DAY, and an eye's undated rows fall on successive days.
    """
    table = table.reset_index(drop=True)
    given = table.reindex(columns=["patient", "eye", "date", "day"])
    turn = given.groupby(["patient", "eye"], dropna=False).cumcount()
    stand_in = FIRST_DAY + pd.to_timedelta(given["day"].fillna(turn).round(), unit="D")
    date = pd.to_datetime(given["date"]).fillna(stand_in).dt.strftime("%Y-%m-%d")
    return table.assign(patient=given["patient"].astype(str), eye=given["eye"].astype(object), date=date)


def write_labels(table: pd.DataFrame, path: Path) -> None:
    """What devices do not know, as a table that `site import` joins to the visits that they sent."""
    visits = dated(table)
    held = [name for name in ("sex", *LABELS) if name in visits and visits[name].notna().any()]
    labels = visits[["patient", "eye", "date", *held]].astype({name: "Int64" for name in held if name in LABELS})
    # A space keeps a spreadsheet from running an id such as "=1", and unlike an apostrophe it leaves the id the same.
    labels["patient"] = labels["patient"].str.replace(r"^(?=[=+@-])", " ", regex=True)
    labels = labels.astype(object).where(labels.notna(), None)
    write_file(path, csv_text(list(labels), labels.itertuples(index=False, name=None)))
