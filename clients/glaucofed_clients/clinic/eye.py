"""All that is known of one eye. The page, the written report, answers and gRPC say nothing that is not here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from glaucofed_clients.clinic.followup import FollowUp
from glaucofed_clients.clinic.forecast import Estimate
from glaucofed_clients.clinic.risks import Driver
from glaucofed_common.catalogue import Biomarker

HORIZON = 2  # years after the last reading


@dataclass(frozen=True)
class Risk:
    value: float | None  # None where it cannot be assessed; `note` then says why
    note: str
    task: str
    source: str  # what that model reads, in words
    threshold: float | None
    exam: int
    when: str

    @property
    def high(self) -> bool:
        return self.value is not None and self.threshold is not None and self.value >= self.threshold


@dataclass(frozen=True)
class Visit:
    exam: int
    when: str  # its date, or else its place in the series
    label: int | None
    risk: Risk
    assessed_by: Sequence[str]  # tasks
    photo: str | None
    angiogram: str | None


@dataclass(frozen=True)
class Reading:
    exam: int
    when: str
    series: int
    years: float | None  # on the series' own axis
    value: float
    device: str | None


@dataclass(frozen=True)
class Trend:
    readings: Sequence[Reading]  # those behind it
    rate: Estimate | None  # a year, with its 95% interval
    present: Estimate  # what a further reading on the last day would be, with its 90% interval
    expected: Estimate  # the same after HORIZON years
    progressing: bool
    fast: bool

    @property
    def devices(self) -> list[str | None]:
        return list(dict.fromkeys(reading.device for reading in self.readings))


@dataclass(frozen=True)
class EyeFacts:
    patient: str  # the pseudonym
    clinic_id: str | None
    side: str
    visits: Sequence[Visit]  # oldest first, as are readings
    last_visit: date | None
    label: int | None
    risk: Risk  # of the latest examination that can be assessed
    risks: Sequence[Risk]  # each model's latest
    explained: Risk | None  # the biomarker model's risk for that examination
    drivers: Sequence[Driver]
    readings: Mapping[str, Sequence[Reading]]
    trends: Mapping[str, Trend]
    iop: float | None  # the one that the alert is judged on
    alerts: Sequence[str]  # keys of ALERTS, most urgent first
    rules: FollowUp
    biomarkers: Mapping[str, Biomarker]
    synthetic: bool  # a model learned from synthetic data
