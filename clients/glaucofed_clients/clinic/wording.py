"""An eye's facts as sentences. The written report and the answers to questions are both put together from these."""

from collections.abc import Sequence

from glaucofed_clients.clinic.eye import HORIZON, EyeFacts, Reading
from glaucofed_clients.clinic.followup import ALERTS, UNKNOWN
from glaucofed_clients.clinic.forecast import COURSES
from glaucofed_common.web.pages import UNITS, counted, number

LABELS = {1: "Glaucoma", 0: "No glaucoma", None: "No label"}
SYNTHETIC = "The model learned from synthetic data, so its risks say nothing about a real patient."
MOST_DRIVERS = 3


def eye_name(side: str) -> str:
    return "Eye not recorded" if side == UNKNOWN else f"{side.capitalize()} eye"


def percent(share: float) -> str:
    """No model is certain, so neither 0% nor 100% is shown."""
    return "<1%" if share < 0.005 else ">99%" if share >= 0.995 else f"{share:.0%}"


def title(eye: EyeFacts, name: str) -> str:
    return eye.biomarkers[name].title or name.replace("_", " ").capitalize()


def unit(eye: EyeFacts, name: str) -> str:
    return UNITS.get(eye.biomarkers[name].unit, eye.biomarkers[name].unit)


def figure(eye: EyeFacts, name: str, value: float) -> str:
    """A value to the precision that suits its biomarker."""
    spread = eye.biomarkers[name].spread or abs(value)
    return number(value, 1 if spread >= 2 else 2 if spread >= 0.1 else 3).rstrip("0").removesuffix(".")


def amount(eye: EyeFacts, name: str, value: float) -> str:
    return f"{figure(eye, name, value)} {unit(eye, name)}".strip().replace(" %", "%")


def _inline(words: str) -> str:
    return words[0].lower() + words[1:] if words[1:2].islower() else words


def _at(when: str) -> str:
    return "at an undated examination" if when == "undated" else f"on {when}" if when[0].isdigit() else f"at {when}"


def risk(eye: EyeFacts) -> list[str]:
    shown = eye.risk
    if shown.value is None or shown.threshold is None:
        return [f"The risk of glaucoma cannot be assessed: {shown.note}."]
    sentences = [
        f"The risk of glaucoma is {percent(shown.value)}, from {shown.source} {_at(shown.when)}.",
        f"That is {'at or above' if shown.high else 'below'} the model's threshold of {percent(shown.threshold)}.",
    ]
    if shown.when == "undated" and len(eye.visits) > 1:
        sentences.append(f"It is the highest of {counted(len(eye.visits), 'examination')}, whose order is not known.")
    elif shown.exam != eye.visits[-1].exam:
        sentences.append(f"The latest examination cannot be assessed: {eye.visits[-1].risk.note}.")
    sentences += _measured_less(eye) + ([f"Note: {shown.note}."] if shown.note else [])
    return sentences + ([SYNTHETIC] if eye.synthetic else [])


def _measured_less(eye: EyeFacts) -> list[str]:
    """A low risk must not reassure where the visit merely left out what an earlier, high one rested on."""
    shown = _kinds(eye, eye.risk.exam)
    until = [visit.exam for visit in eye.visits].index(eye.risk.exam)
    fuller = [visit.risk for visit in eye.visits[:until] if _kinds(eye, visit.exam) - shown]
    last = next((risk for risk in reversed(fuller) if risk.value is not None), None)
    if eye.risk.high or last is None or last.value is None or not last.high:
        return []
    return [f"Less was measured at that examination than {_at(last.when)}, when the risk was {percent(last.value)}."]


def _kinds(eye: EyeFacts, exam: int) -> set[str]:
    """The kinds of measurement that were made of the eye at an examination."""
    measured = [eye.biomarkers[name] for name, held in eye.readings.items() if any(one.exam == exam for one in held)]
    photos = {"photo" for visit in eye.visits if visit.exam == exam and visit.photo}
    return {known.category for known in measured if known.ocular} | photos


def risk_history(eye: EyeFacts) -> list[str]:
    """Against the same model's first risk: those of different models do not compare."""
    earlier = [visit.risk for visit in eye.visits if visit.risk.task == eye.risk.task and visit.when != "undated"]
    first = next((risk for risk in earlier if risk.value is not None), None)
    if first is None or first.value is None or first.exam == eye.risk.exam:
        return []
    return [f"It was {percent(first.value)} {_at(first.when)}."]


def reasons(eye: EyeFacts, names: Sequence[str] = ()) -> list[str]:
    """What the strongest drivers do to the risk, or what the biomarkers in `names` do."""
    if eye.risk.value is None:
        return []
    if eye.explained is None or eye.explained.value is None:
        return ["No single biomarker explains this risk; the page shows where the model looked in each photo."]
    sentences = []
    if eye.explained.task != eye.risk.task:
        sentences.append(f"From {eye.explained.source} alone the risk is {percent(eye.explained.value)}.")
    chosen = [driver for driver in eye.drivers if not names or driver.biomarker in names]
    for driver in chosen[:MOST_DRIVERS]:
        name, moves = driver.biomarker, "raises" if driver.effect > 0 else "lowers"
        sentences.append(
            f"{title(eye, name)} of {amount(eye, name, driver.value)} {moves} the risk: "
            f"at the average of {amount(eye, name, driver.average)} it would be {percent(driver.risk_if_average)}."
        )
    return sentences if chosen else [*sentences, f"{title(eye, names[0])} plays no part in it."]


def values(eye: EyeFacts, name: str) -> list[str]:
    held = eye.readings.get(name)
    if not held:
        return [f"{title(eye, name)} is not recorded for this eye."]
    sentences = [f"{title(eye, name)} was {_reading(eye, name, held[-1])}."]
    if len(held) > 1:
        low, high = (pick(reading.value for reading in held) for pick in (min, max))
        first = "" if held[0].when == "undated" else f"; the first was {_reading(eye, name, held[0])}"
        sentences.append(
            f"Its {len(held)} readings run from {figure(eye, name, low)} to {amount(eye, name, high)}{first}."
        )
    if len({reading.device for reading in held}) > 1:
        sentences.append("They come from more than one device, and a step between devices is not a change in the eye.")
    return sentences


def _reading(eye: EyeFacts, name: str, reading: Reading) -> str:
    several = len({other.device for other in eye.readings[name]}) > 1
    device = f" ({reading.device or 'device not recorded'})" if several else ""
    return f"{amount(eye, name, reading.value)} {_at(reading.when)}{device}"


def pressure_limit(eye: EyeFacts) -> list[str]:
    if eye.iop is None:
        return []
    place = "above" if "high_iop" in eye.alerts else "not above"
    return [f"{amount(eye, 'iop', eye.iop)} is {place} this site's limit of {amount(eye, 'iop', eye.rules.high_iop)}."]


def trend(eye: EyeFacts, name: str) -> list[str]:
    found = eye.trends.get(name)
    if name not in eye.readings:
        return values(eye, name)
    if name not in COURSES:
        return [*values(eye, name), "No rate of change is computed for it."]
    if found is None or found.rate is None:
        return [*values(eye, name), "A rate needs at least three timed visits that span half a year on one device."]
    rate = found.rate
    if found.progressing:
        verdict = "is getting worse" + (", fast" if found.fast else "")
    elif rate.high < 0:
        verdict = "is falling, but ageing could explain that"
    else:
        verdict = "is rising" if rate.low > 0 else "shows no clear change, which does not prove that it is stable"
    sentences = [
        f"{title(eye, name)} {verdict}: {number(rate.value, sign=True)} {unit(eye, name)} a year (95% interval "
        f"{number(rate.low, sign=True)} to {number(rate.high, sign=True)}) over {len(found.readings)} visits."
    ]
    return sentences + (["The step between devices is left out of that rate."] if len(found.devices) > 1 else [])


def outlook(eye: EyeFacts, name: str) -> list[str]:
    found = eye.trends.get(name)
    if name not in COURSES:
        return [f"{title(eye, name)} is not forecast: only MD, mean sensitivity and average RNFL are."]
    if found is None:
        return [f"A forecast of {_inline(title(eye, name))} needs timed visits that span half a year on one device."]
    expected = found.expected
    return [
        f"From {_reading(eye, name, found.readings[-1])}, {_inline(title(eye, name))} is expected to be "
        f"{amount(eye, name, expected.value)} after {HORIZON} years "
        f"(90% interval {figure(eye, name, expected.low)} to {figure(eye, name, expected.high)})."
    ]


def alert(eye: EyeFacts, kind: str) -> str:
    """The values behind an alert that was raised."""
    if kind == "high_iop" and eye.iop is not None:
        taken = next(reading for reading in reversed(eye.readings["iop"]) if reading.value == eye.iop)
        limit = amount(eye, "iop", eye.rules.high_iop)
        return f"{amount(eye, 'iop', eye.iop)} {_at(taken.when)}, above this site's limit of {limit}."
    if kind == "high_risk" and eye.risk.value is not None and eye.risk.threshold is not None:
        return f"{percent(eye.risk.value)}, against a threshold of {percent(eye.risk.threshold)}."
    if kind == "overdue":
        return f"The last visit was on {eye.last_visit}, more than {counted(eye.rules.overdue_months, 'month')} ago."
    return " ".join(
        f"{title(eye, name)}, {number(found.rate.value, sign=True)} {unit(eye, name)} a year."
        for name, found in eye.trends.items()
        if found.progressing and found.rate
    )


def alerts(eye: EyeFacts) -> list[str]:
    return [f"{ALERTS[kind].title}: {_inline(alert(eye, kind))}" for kind in eye.alerts] or ["There is no alert."]


def attendance(eye: EyeFacts) -> list[str]:
    count = f"This eye has {counted(len(eye.visits), 'examination')} on record"
    if eye.last_visit is None:
        return [f"{count}, with no dates, so it is not known whether a visit is overdue."]
    first = f" since {eye.visits[0].when}" if len(eye.visits) > 1 and eye.visits[0].when[0].isdigit() else ""
    return [
        f"{count}{first}; the last was on {eye.last_visit}.",
        f"By this site's interval of {counted(eye.rules.overdue_months, 'month')}, "
        f"a visit is {'' if 'overdue' in eye.alerts else 'not '}overdue.",
    ]


def label(eye: EyeFacts) -> list[str]:
    return ["No label is recorded." if eye.label is None else f"The recorded label is: {LABELS[eye.label].lower()}."]


def followed(eye: EyeFacts) -> list[str]:
    """The measures of progression that this eye has."""
    return [name for name in COURSES if name in eye.readings]


def written_report(eye: EyeFacts) -> list[str]:
    """A few paragraphs."""
    paragraphs = [risk(eye), reasons(eye)]
    paragraphs += [trend(eye, name) + (outlook(eye, name) if name in eye.trends else []) for name in followed(eye)]
    paragraphs.append(values(eye, "iop") if "iop" in eye.readings else [])
    paragraphs.append(attendance(eye) + label(eye))
    return [" ".join(sentences) for sentences in paragraphs if sentences]
