"""What a question asks. The words are listed in `vocabulary.toml`. In doubt it is declined, not guessed."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import read_toml
from glaucofed_common.errors import InputError

MAX_QUESTION = 500


def _pattern(choices: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(choices.split())})\b".replace("_", " "))


WORDS = read_toml(Path(__file__).with_name("vocabulary.toml"))
TREATMENT, OTHER, SUBJECT, PLAIN = (_pattern(WORDS[name]) for name in ("treatment", "other", "subject", "plain"))
SIDES, INTENTS, MEASURES = (
    {key: _pattern(choices) for key, choices in WORDS[name].items()} for name in ("sides", "intents", "measures")
)


@dataclass(frozen=True)
class Question:
    intent: str  # a key of INTENTS or "value"; or, to be declined, "treatment" or "other"
    measures: Sequence[Sequence[str]] = ()  # per thing that it names, the biomarkers that may be meant
    side: str | None = None


def understand(question: str, biomarkers: Mapping[str, Biomarker]) -> Question:
    if len(question) > MAX_QUESTION:
        raise InputError(f"a question has at most {MAX_QUESTION} characters; ask one thing at a time")
    text = " ".join(map(_respell, _bare(question).split()))
    if TREATMENT.search(text):
        return Question("treatment")
    measures, rest = _measures(text, biomarkers)
    asked = [intent for intent, pattern in INTENTS.items() if pattern.search(rest)]
    intent = _about_measures(asked, text) if measures else _about_the_eye(asked, text)

    for pattern in *INTENTS.values(), SUBJECT, PLAIN:
        rest = pattern.sub("", rest)
    strange = [word for word in rest.split() if not word[0].isdigit()]
    # A strange word may be what the question is really about, the more so the less else it names.
    tolerated = 2 if measures else 1 if SUBJECT.search(text) or len(asked) > 1 else 0
    topics = (rf"\b(?:(?:risks?|chances?|probability) (?:of|for) (?:an? )?{word}|{word} risk)\b" for word in strange)
    if not intent or len(strange) > tolerated or OTHER.search(text) or any(re.search(topic, text) for topic in topics):
        return Question("other")
    sides = [side for side, pattern in SIDES.items() if pattern.search(text)]
    return Question(intent, measures, sides[0] if len(sides) == 1 else None)


def _bare(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _respell(word: str) -> str:
    if word in WORDS["short_forms"]:
        return str(WORDS["short_forms"][word])
    if any(pattern.fullmatch(word) for pattern in (PLAIN, OTHER, *INTENTS.values(), *MEASURES.values())):
        return word
    return next(iter(difflib.get_close_matches(word, WORDS["spellings"].split(), n=1, cutoff=0.8)), word)


def _measures(text: str, biomarkers: Mapping[str, Biomarker]) -> tuple[list[Sequence[str]], str]:
    """What the text names, longest name first, and the text without those names."""
    aliases = {
        _bare(alias): name for name, known in biomarkers.items() for alias in (name, known.title or "", *known.synonyms)
    }
    found: list[Sequence[str]] = []
    text = f" {text} "
    for alias in sorted(filter(None, aliases), key=len, reverse=True):
        if f" {alias} " in text and [aliases[alias]] not in found:
            found.append([aliases[alias]])
        text = text.replace(f" {alias} ", " ")
    exact = {biomarkers[group[0]].category for group in found}
    for meant, pattern in MEASURES.items():
        text, count = pattern.subn("", text)
        group = [name for shape in meant.split() for name in biomarkers if fnmatchcase(name, shape)]
        if count and biomarkers[group[0]].category not in exact:  # "PSD of the field" names one thing
            found.append(group)
    return found, " ".join(text.split())


def _about_measures(asked: list[str], text: str) -> str:
    if "why" in asked and ("risk" in asked or re.search(r"\b(?:it|this|he|she) (?:\w+ )?so (?:high|low)\b", text)):
        return "why"
    if "forecast" in asked or re.search(r"\bpredict", text):
        return "forecast"
    return "trend" if "trend" in asked else "why" if re.search(r"\b(?:risk|score)\b", text) else "value"


def _about_the_eye(asked: list[str], text: str) -> str | None:
    # "Has the risk changed?" is about the risk, and "what is the risk of progression?" is not.
    if re.search(r"\b(?:risk|score|probability)\b(?! (?:of|that) (?!.*glaucoma))", text):
        asked = [intent for intent in asked if intent not in ("forecast", "trend")]
    if asked[:1] == ["why"] and len(asked) > 1 and "risk" not in asked:
        return asked[1]  # "Why is it flagged?" asks for the alerts
    if asked:
        return asked[0]
    if re.search(r"\bglaucoma\b", text):
        return "risk"
    return "summary" if re.search(r"\b(?:how|about|describe|status)\b.*\b(?:eye|patient|doing)\b", text) else None
