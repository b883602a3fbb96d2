"""How fast a measure changes, and where it is heading.

Each device has a level of its own and all share one slope, so a step between devices is never read as change.
The rate is plain least squares, as on a perimeter's printout. The forecast also weighs what is usual, because a line
through a few noisy visits extrapolates badly.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax, stdtrit

from glaucofed_common.messages import Array

DAYS_A_YEAR = 365.25
MIN_YEARS = 0.5  # of follow-up on one device, before any rate or forecast is given
RATE_LEVEL, FORECAST_LEVEL = 0.95, 0.90


@dataclass(frozen=True)
class Course:
    """What is usual for a measure under follow-up. Rates are in its unit a year."""

    noise: float  # the standard deviation between visits, when nothing changes
    ageing: float  # a loss no faster than this is not progression
    usual: float
    spread: float  # of the rates of most eyes; a fifth of them spread three times as far


COURSES = {
    "field_md": Course(noise=1.1, ageing=0.0, usual=-0.2, spread=0.4),
    "field_mean_sensitivity": Course(noise=1.1, ageing=-0.1, usual=-0.3, spread=0.4),
    "rnfl_average": Course(noise=2.2, ageing=-0.5, usual=-0.8, spread=0.8),
}


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def fit_lines(series: Array, device: Array, years: Array, values: Array, course: Course) -> pd.DataFrame:
    """One line per series, for any number of series at once. The arguments have one entry per visit, oldest first.

    `rate`, `low` and `high` are NaN where the visits are too few or too close. `progressing` says that the whole
    interval lies below the loss that ageing explains. `last` is the position of the last visit. The other columns are
    what `forecast` needs.
    """
    line, names = pd.factorize(series)
    level = pd.factorize(line * len(line) + pd.factorize(device, use_na_sentinel=False)[0])[0]  # a device in a series
    behind, ends = np.bincount(level), _lasts(level)
    centres, levels = (np.bincount(level, column) / behind for column in (years, values))
    x, y = years - centres[level], values - levels[level]
    xx, xy, yy = (np.bincount(line, product) for product in (x * x, x * y, y * y))
    span = np.bincount(line[ends], years[ends] - years[::-1][_lasts(level[::-1])])
    freedom = np.bincount(line) - np.bincount(line[ends]) - 1

    xx = np.where(span >= MIN_YEARS - 0.01, xx, np.nan)
    slope = xy / xx
    residual = np.maximum(yy - slope * xy, 0)
    rate = np.where(freedom > 0, slope, np.nan)
    # Rounded readings can fall on a line by chance, which proves no precision.
    noise = np.maximum(np.sqrt(residual / np.maximum(freedom, 1)), course.noise / 5)
    quantiles = stdtrit(np.arange(freedom.max(initial=0) + 1), (1 + RATE_LEVEL) / 2)
    margin = quantiles[freedom.clip(0)] * noise / np.sqrt(xx)

    last = _lasts(line)
    verdict = {"rate": rate, "low": rate - margin, "high": rate + margin, "progressing": rate + margin < course.ageing}
    device_now = {"centre": centres[level[last]], "level": levels[level[last]], "behind": behind[level[last]]}
    fit = {"slope": slope, "xx": xx, "residual": residual, "freedom": freedom}
    return pd.DataFrame({"series": names, "last": last} | verdict | device_now | fit)


def _lasts(groups: Array) -> Array:
    """(groups,): the last position of each. Groups are numbered from 0."""
    lasts = np.zeros(groups.max(initial=-1) + 1, int)
    np.maximum.at(lasts, groups, np.arange(len(groups)))
    return lasts


def forecast(line: pd.Series, years: float, course: Course) -> Estimate:
    """What the latest device is expected to read at a time on the series' axis, for a row of `fit_lines` with a slope.

    The eye's noise and the spread of rates are unknown, so the prediction is a mixture of normal distributions over a
    grid of both, each weighted by how well it explains the visits.
    """
    from scipy.optimize import brentq  # slow to import, and the list of eyes does without

    steps = np.linspace(-3, 4, 29)[:, None]
    noise = course.noise**2 * np.exp(2 * 0.6 * steps)  # variances; the standard deviation is log-normal
    spread = (course.spread * np.array([1, 3])) ** 2
    error = noise / line["xx"]
    surprise = line["slope"] - course.usual
    prior = -(steps**2) / 2 + np.log([0.8, 0.2])
    scatter = line["freedom"] * np.log(noise) + line["residual"] / noise
    weight = softmax(prior - (scatter + np.log(spread + error) + surprise**2 / (spread + error)) / 2)

    trust, ahead = spread / (spread + error), years - line["centre"]
    mean = line["level"] + (course.usual + trust * surprise) * ahead
    deviation = np.sqrt(noise * (1 + 1 / line["behind"]) + trust * error * ahead**2)
    bounds = (mean - 6 * deviation).min(), (mean + 6 * deviation).max()
    low, middle, high = (
        float(brentq(_excess, *bounds, args=(weight, mean, deviation, share)))
        for share in ((1 - FORECAST_LEVEL) / 2, 0.5, (1 + FORECAST_LEVEL) / 2)
    )
    return Estimate(middle, low, high)


def _excess(value: float, weight: Array, mean: Array, deviation: Array, share: float) -> float:
    return float((weight * ndtr((value - mean) / deviation)).sum() - share)
