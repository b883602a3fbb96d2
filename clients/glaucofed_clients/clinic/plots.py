"""The charts of an eye's page, and their readings as a table."""

from collections.abc import Sequence
from dataclasses import astuple
from datetime import date

from markupsafe import Markup

from glaucofed_clients.clinic import wording
from glaucofed_clients.clinic.eye import HORIZON, EyeFacts, Reading
from glaucofed_clients.clinic.forecast import COURSES
from glaucofed_common.web import charts
from glaucofed_common.web.charts import Line

EPOCH = 1970  # dated series count years from its start
LEAST_SPAN = {"field_md": 6, "field_mean_sensitivity": 6, "rnfl_average": 20, "iop": 12}  # so that noise looks small
GREY = 2
SHOWN = (*COURSES, "iop")


def trend_charts(eye: EyeFacts) -> dict[str, Markup]:
    """By biomarker, for those that are followed and were read more than once in a series."""
    shown = {}
    for name in [name for name in SHOWN if name in eye.readings]:
        last = eye.readings[name][-1]
        series = [reading for reading in eye.readings[name] if reading.series == last.series]
        readings = eye.trends[name].readings if name in eye.trends else series
        if len(readings) > 1:
            shown[name] = readings
    return {name: _trend_chart(eye, name, readings, wide=len(shown) <= 2) for name, readings in shown.items()}


def trend_table(eye: EyeFacts) -> tuple[list[str], list[list[str | None]]]:
    """A header, and a row per examination, newest first."""
    columns = {
        wording.title(eye, name): {held.exam: wording.amount(eye, name, held.value) for held in eye.readings[name]}
        for name in SHOWN
        if name in eye.readings
    }
    rows = [[visit.when, *(column.get(visit.exam) for column in columns.values())] for visit in reversed(eye.visits)]
    return ["Examination", *columns], rows


def _trend_chart(eye: EyeFacts, name: str, readings: Sequence[Reading], *, wide: bool) -> Markup:
    dated = readings[0].when[0].isdigit()
    times = [
        place if reading.years is None else reading.years + EPOCH * dated for place, reading in enumerate(readings, 1)
    ]
    devices = list(dict.fromkeys(reading.device for reading in readings))
    lines = []
    for place, device in enumerate(devices):
        x, y = zip(*((t, r.value) for t, r in zip(times, readings, strict=True) if r.device == device), strict=True)
        style = place + (place >= GREY)
        lines.append(Line(device or "Measured", x, y, style=style, marked=True, joined=name not in eye.trends))
    end = times[-1]
    if trend := eye.trends.get(name):
        end += HORIZON
        middle, low, high = zip(astuple(trend.present), astuple(trend.expected), strict=True)
        lines.append(Line("Forecast, 90%", (times[-1], end), middle, low, high, style=GREY, dashed=True))
    if name == "iop":
        lines.append(Line("Limit", (times[0], end), (eye.rules.high_iop,) * 2, style=GREY, dashed=True))
    ticks = None
    if dated and end - times[0] < HORIZON:
        ticks = {times[place]: f"{date.fromisoformat(readings[place].when):%b %y}" for place in (0, -1)}
    x_label = "" if dated else "Visit" if readings[0].years is None else "Years from the first visit"
    title = f"{wording.title(eye, name)} over time"
    return charts.lines(
        title, lines, x_label, wording.unit(eye, name), x_ticks=ticks, y_span=LEAST_SPAN[name], wide=wide
    )
