"""What a question asks. In doubt it is declined, not guessed.

`vocabulary.toml` gives the measures that it names, and the subjects that are always declined. What it asks for is
judged by its likeness to the questions of `examples.toml`.
"""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import pairwise
from pathlib import Path

from glaucofed_clients.clinic.likeness import Classifier, Features, fit
from glaucofed_common.catalogue import CATALOGUE, Biomarker
from glaucofed_common.config import read_toml
from glaucofed_common.errors import InputError

MAX_QUESTION = 500
MARGIN = 0.2  # by which the best intent must beat the next, where an example of it would score 1
STEM = 6  # letters
MEASURE, STRANGE = "MEASURE", "?"  # stand for words


def _patterns(lists: Mapping[str, str]) -> dict[str, re.Pattern[str]]:
    return {key: re.compile(rf"\b(?:{'|'.join(words.split())})\b".replace("_", " ")) for key, words in lists.items()}


WORDS = read_toml(Path(__file__).with_name("vocabulary.toml"))
VETOES, SIDES, CUES, MEASURES, PARTS = (
    _patterns(WORDS[name]) for name in ("declined", "sides", "cues", "measures", "parts")
)


@dataclass(frozen=True)
class Question:
    intent: str  # a key of `examples.toml`; "treatment" and "other" get no answer
    measures: Sequence[Sequence[str]] = ()  # per thing that it names, the biomarkers that may be meant
    side: str | None = None


@dataclass(frozen=True)
class Learned:
    classifier: Classifier
    familiar: set[str]  # the stems of questions that have an answer
    words: Counter[str]


def understand(question: str, biomarkers: Mapping[str, Biomarker]) -> Question:
    if len(question) > MAX_QUESTION:
        raise InputError(f"a question has at most {MAX_QUESTION} characters; ask one thing at a time")
    learned, aliases = _learned(), _aliases(biomarkers)
    text = " ".join(_respell(word, learned.words, aliases) for word in _bare(question).split())
    for intent, pattern in VETOES.items():
        if pattern.search(text):
            return Question(intent)
    marked = _mark_measures(text, aliases)
    intent, margin = learned.classifier.best(_features(marked, _mark_cues(marked), learned.familiar))
    measures = _narrowed(_measures(text, aliases, biomarkers), text, biomarkers)
    if margin < MARGIN or (not measures and (intent == "value" or MEASURE in marked)):
        return Question("other")
    if measures and intent == "visits":  # "When was the last field?"
        intent = "value"
    sides = [side for side, pattern in SIDES.items() if pattern.search(text)]
    return Question(intent, measures, sides[0] if len(sides) == 1 else None)


def examples() -> list[tuple[str, str]]:
    """Pairs of an intent and a question."""
    listed = read_toml(Path(__file__).with_name("examples.toml"))
    return [(intent, question) for intent, text in listed.items() for question in re.findall(r"\S[^?.]*[?.]", text)]


@cache
def _learned() -> Learned:
    intents, questions = zip(*examples(), strict=True)
    text = "\n".join(map(_bare, questions))
    marked = _mark_measures(text, _aliases(CATALOGUE))
    lines = list(zip(intents, marked.splitlines(), _mark_cues(marked).splitlines(), strict=True))
    stems = Counter(stem for intent, line, _ in lines if intent not in VETOES for stem in _stems(line))
    # A word that only one example has is strange to the others. So they show how much a strange word matters.
    shared = {stem for stem, count in stems.items() if count > 1}
    rows = [_features(line, cued, set(stems) if intent in VETOES else shared) for intent, line, cued in lines]
    return Learned(fit(rows, intents), set(stems), Counter(text.split()))


def _stems(text: str) -> set[str]:
    return {word[:STEM] for word in text.split()}


def _features(marked: str, cued: str, familiar: set[str]) -> Features:
    """Stems, cues, and neighbouring pairs of them."""
    words = [word if word.isupper() else word[:STEM] if word[:STEM] in familiar else STRANGE for word in cued.split()]
    return (
        dict.fromkeys(sorted(_stems(marked)), 1.0)
        | {" ".join(pair): 0.7 for pair in pairwise(["^", *words, "$"])}
        | {word: 2.0 for word in words if word.isupper()}
        | {STRANGE: words.count(STRANGE) ** 0.5, f"no {MEASURE}": float(MEASURE not in words)}
    )


def _bare(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _respell(word: str, words: Counter[str], aliases: Mapping[str, str]) -> str:
    """An unknown word that is nearly a common one, and starts like it, is taken for it."""
    patterns = (*VETOES.values(), *CUES.values(), *MEASURES.values(), *PARTS.values())
    if len(word) < 4 or word in words or word in aliases or any(pattern.fullmatch(word) for pattern in patterns):
        return word
    common = [other for other, count in words.items() if count > 2 and len(other) >= 4 and other[0] == word[0]]
    swapped = [other for other in common if sorted(other) == sorted(word)]
    return next(iter(swapped + difflib.get_close_matches(word, common, n=1, cutoff=0.82)), word)


def _aliases(biomarkers: Mapping[str, Biomarker]) -> dict[str, str]:
    """Each biomarker by its name, title and synonyms."""
    named = ((alias, name) for name, known in biomarkers.items() for alias in (name, known.title, *known.synonyms))
    return {bare: name for alias, name in named if (bare := _bare(alias or ""))}


def _any_of(aliases: Mapping[str, str]) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(sorted(aliases, key=len, reverse=True))})\b")


def _mark_measures(text: str, aliases: Mapping[str, str]) -> str:
    for pattern in _any_of(aliases), *MEASURES.values():
        text = pattern.sub(MEASURE, text)
    return text


def _mark_cues(text: str) -> str:
    for cue, pattern in CUES.items():
        text = pattern.sub(cue.upper(), text)
    return text


def _measures(text: str, aliases: Mapping[str, str], biomarkers: Mapping[str, Biomarker]) -> list[list[str]]:
    exact = dict.fromkeys(aliases[alias] for alias in _any_of(aliases).findall(text))
    found, text = [[name] for name in exact], _any_of(aliases).sub(MEASURE, text)
    categories = {biomarkers[name].category for name in exact}
    for meant, pattern in MEASURES.items():
        text, count = pattern.subn(MEASURE, text)
        group = [name for shape in meant.split() for name in biomarkers if fnmatchcase(name, shape)]
        if count and biomarkers[group[0]].category not in categories:  # "PSD of the field" names one thing
            found.append(group)
    return found


def _narrowed(measures: list[list[str]], text: str, biomarkers: Mapping[str, Biomarker]) -> list[list[str]]:
    """Nothing is left where a part is named that none of the measures has: the whole must not answer for it."""
    parts = [part for part, pattern in PARTS.items() if pattern.search(text)]
    found: list[list[str]] = []
    for group in measures:
        wholes = dict.fromkeys(re.sub(rf"_(?:average|{'|'.join(PARTS)})$", "", name) for name in group)
        narrower = [[name for whole in wholes if (name := f"{whole}_{part}") in biomarkers] for part in parts]
        found += [names for names in list(filter(None, narrower)) or [group] if names not in found]
    met = any(part in name for part in parts for group in found for name in group)
    return found if met or not parts else []
