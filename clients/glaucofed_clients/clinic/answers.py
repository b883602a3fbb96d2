"""Answers to questions about an eye, from its facts alone."""

from dataclasses import dataclass, replace

from glaucofed_clients.clinic import wording
from glaucofed_clients.clinic.eye import EyeFacts
from glaucofed_clients.clinic.record import Record
from glaucofed_clients.clinic.risks import leading_risks
from glaucofed_clients.clinic.understanding import Question

ABOUT_RISK = ("risk", "why", "alerts", "summary")  # the intents that need a model
DECLINED = {
    "treatment": "I cannot answer that: I give no advice on treatment or management. That is for the clinician.",
    "other": "I cannot answer that from this eye's record. Ask about its risk and what drives it, a measurement, "
    "its rate of change, the forecast, alerts, visits or the label.",
}


@dataclass(frozen=True)
class Answer:
    answered: bool
    text: str


def for_question(record: Record, question: Question) -> Record:
    """The record with only the models that the answer rests on, since some take seconds to import."""
    if question.intent not in ABOUT_RISK:
        return replace(record, models=())
    tasks = set(leading_risks(record.models, record.exams, record.cache)["task"])
    leading = [model for model in record.models if model.card.task.name in tasks]
    self_explaining = all(model.card.task.node == "tabular" for model in leading)
    return replace(record, models=leading) if self_explaining else record


def answer(question: Question, eye: EyeFacts) -> Answer:
    if question.intent in DECLINED:
        return Answer(False, DECLINED[question.intent])
    if question.side not in (None, eye.side):
        return Answer(False, f"That asks about the {question.side} eye, and this is not its record.")
    return Answer(True, " ".join(_sentences(question, eye)))


def _sentences(question: Question, eye: EyeFacts) -> list[str]:
    held = [[name for name in group if name in eye.readings] or group[:1] for group in question.measures]
    names = [name for group in held for name in group]
    match question.intent:
        case "risk":
            return wording.risk(eye) + wording.risk_history(eye)
        case "why":
            return wording.risk(eye) + wording.reasons(eye, names)
        case "alerts":
            return wording.alerts(eye)
        case "visits":
            return wording.attendance(eye)
        case "label":
            return wording.label(eye)
        case "summary":
            return wording.written_report(eye)
        case "value":
            limit = wording.pressure_limit(eye) if "iop" in names else []
            return [sentence for name in names for sentence in wording.values(eye, name)] + limit
    say = wording.trend if question.intent == "trend" else wording.outlook
    sentences = [sentence for name in names or wording.followed(eye) for sentence in say(eye, name)]
    return sentences or ["This eye has no visual field or RNFL on record, so its course cannot be judged."]
