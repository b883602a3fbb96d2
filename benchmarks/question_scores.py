"""How well questions are understood. Each line of `questions/*.tsv` is what is meant, a tab, and a wording.

All are model-written and model-labelled. The matcher was built with `development.tsv` in view. The author of
`blind.tsv` had not seen it. Since then one of its wordings has led to wider rules for declining treatment.
"""

from collections import Counter
from pathlib import Path

from glaucofed_clients.clinic.answers import DECLINED
from glaucofed_clients.clinic.understanding import understand
from glaucofed_common.catalogue import CATALOGUE

FOLDER = Path(__file__).with_name("questions")


def outcomes(name: str) -> dict[str, str]:
    """Per wording: right, declined (though it has an answer), misread, or answered (though it should be declined)."""
    found = {}
    for line in (FOLDER / f"{name}.tsv").read_text(encoding="utf-8").splitlines():
        meant, wording = line.split("\t")
        intent, *measures = meant.split()
        asked = understand(wording, CATALOGUE)
        if intent in DECLINED:
            found[wording] = "right" if asked.intent in DECLINED else f"answered {intent}"
        elif asked.intent == intent and set(measures) <= {name for group in asked.measures for name in group}:
            found[wording] = "right"
        else:
            found[wording] = "declined" if asked.intent in DECLINED else "misread"
    return found


def run() -> dict:
    scores = {}
    for name in sorted(path.stem for path in FOLDER.glob("*.tsv")):
        found = outcomes(name)
        for wording, outcome in found.items():
            if outcome != "right":
                print(f"{name}: {outcome}: {wording}")
        scores[name] = {"wordings": len(found), **Counter(found.values())}
    return scores
