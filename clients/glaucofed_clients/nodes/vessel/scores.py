"""How well segmenters find the true masks, at each image's full size."""

from collections.abc import Mapping, Sequence

from pandas import DataFrame

from glaucofed_clients.nodes.vessel.examples import Example, centre_lines
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_clients.nodes.vessel.view import look
from glaucofed_common.evaluation import evaluate_means
from glaucofed_common.messages import Array
from glaucofed_common.results import Results

SCORES = "dice", "thin_recall", "thick_recall"


def overlap(found: Array, truth: Array) -> float:
    """Dice of two bool masks; 1 where both are empty."""
    total = found.sum() + truth.sum()
    return float(2 * (found & truth).sum() / total) if total else 1.0


def score(examples: Sequence[Example], arms: Mapping[str, Segmenter]) -> dict[str, DataFrame]:
    """Per arm, a row of `SCORES` per example. Recall is the share of those vessels' centre lines that was found."""
    rows: dict[str, list[list[float]]] = {arm: [] for arm in arms}
    for example in examples:
        image, truth = example.read()
        skeleton, thin = centre_lines(truth)
        views = {size: look(image, size, example.kind) for size in {segmenter.size for segmenter in arms.values()}}
        for arm, segmenter in arms.items():
            found = segmenter.map(views[segmenter.size]) > 0.5
            recalls = [found[lines].mean() if lines.any() else 1.0 for lines in (thin, skeleton & ~thin)]
            rows[arm].append([overlap(found, truth), *recalls])
    return {arm: DataFrame(values, columns=SCORES, dtype=float) for arm, values in rows.items()}


def results(examples: Sequence[Example], arms: Mapping[str, Segmenter]) -> Results:
    """ARM/dice and ARM/thin_recall with their intervals, and the paired gains in Dice."""
    scores, draws = score(examples, arms), [example.draw for example in examples]
    figures: Results = {}
    for metric in "thin_recall", "dice":  # the later one's gains stand
        figures |= evaluate_means(draws, {arm: table[metric].to_numpy() for arm, table in scores.items()}, metric)
    return figures
