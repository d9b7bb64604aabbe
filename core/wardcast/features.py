"""Screened events to numbers: one per code and bag, and statistics over the whole window.

None of them counts events. Values are first averaged by the hour and amounts become rates, so that how often a site
charts has little say in the risk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from wardcast.screening import starts_of_runs
from wardcast.times import HOUR
from wardcast.vocabulary import STATISTICS

RECENT_HOURS = 12
HALF_LIFE_HOURS = 4


class Quotient(NamedTuple):
    numerator: int
    denominators: tuple[int, ...]


@dataclass(frozen=True)
class Features:
    bags: int
    bag_code: Int[np.ndarray, " cells"]
    bag_index: Int[np.ndarray, " cells"]
    bag_value: Float[np.ndarray, " cells"]
    # In the order of STATISTICS; NaN where one does not apply.
    statistics_code: Int[np.ndarray, " codes"]
    statistics: Float[np.ndarray, "codes statistics"]
    ratio: Int[np.ndarray, " ratios"]
    ratio_statistics: Float[np.ndarray, "ratios statistics"]


def count_bags(span: int, bag_hours: float) -> int:
    return max(1, math.ceil(span / round(bag_hours * HOUR)))


def bag_of(age: Int[np.ndarray, " n"], span: int, bag_hours: float) -> Int[np.ndarray, " n"]:
    """Bags are cut counting back from the prediction time, and numbered from the oldest, which may be short."""
    index: np.ndarray = np.maximum(count_bags(span, bag_hours) - 1 - age // round(bag_hours * HOUR), 0)
    return index


def measure(
    code: Int[np.ndarray, " events"],
    age: Int[np.ndarray, " events"],
    value: Float[np.ndarray, " events"],
    is_amount: Bool[np.ndarray, " vocabulary"],
    span: int,
    bag_hours: float,
    ratios: Sequence[Quotient] = (),
) -> Features:
    """Events come sorted by code, then oldest first. `age` and `span` are microseconds before the prediction time."""
    bags = count_bags(span, bag_hours)
    if not len(code):
        none = np.empty((0, len(STATISTICS)))
        return Features(bags, code, code, value, code, none, code, none)

    starts, sizes = _runs(code, age)
    code, age, value = code[starts], age[starts], np.add.reduceat(value, starts) / sizes

    bag, hour = bag_of(age, span, bag_hours), age // HOUR
    starts, sizes = _runs(code, bag, hour)
    code, bag, hour = code[starts], bag[starts], hour[starts]
    value = np.add.reduceat(value, starts) / np.where(is_amount[code], 1, sizes)

    starts, sizes = _runs(code, bag)
    hours = max(span / HOUR, 1.0)
    covered = np.where(bag[starts] == 0, max(hours - (bags - 1) * bag_hours, 1.0), bag_hours)
    bag_value = np.add.reduceat(value, starts) / np.where(is_amount[code[starts]], covered, sizes)

    # Ratios are numbered on from the codes, so that one pass gives the statistics of both.
    codes = len(is_amount)
    rows = [(code, hour, value), *(_divided(code, hour, value, each, codes + at) for at, each in enumerate(ratios))]
    series, hour, value = map(np.concatenate, zip(*rows, strict=True))
    series, table = _statistics(series, hour, value, np.append(is_amount, np.zeros(len(ratios), dtype=bool)), hours)
    own = np.searchsorted(series, codes)
    return Features(
        bags, code[starts], bag[starts], bag_value, series[:own], table[:own], series[own:] - codes, table[own:]
    )


def _divided(
    code: np.ndarray, hour: np.ndarray, value: np.ndarray, ratio: Quotient, number: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    above = np.flatnonzero(code == ratio.numerator)
    below = np.concatenate([np.flatnonzero(code == each) for each in reversed(ratio.denominators)])
    below = below[np.argsort(-hour[below], kind="stable")]
    latest = np.searchsorted(-hour[below], -hour[above], side="right") - 1
    above, below = above[latest >= 0], below[latest[latest >= 0]]
    # The terminology's bounds keep these denominators above zero.
    return np.full(len(above), number), hour[above], value[above] / value[below]


def _statistics(
    code: np.ndarray, hour: np.ndarray, value: np.ndarray, is_amount: np.ndarray, hours: float
) -> tuple[np.ndarray, np.ndarray]:
    starts, sizes = _runs(code)
    ends = starts + sizes - 1

    def total(of: np.ndarray) -> np.ndarray:
        sums: np.ndarray = np.add.reduceat(of, starts)
        return sums

    mean = total(value) / sizes
    weight = 0.5 ** ((hour - np.repeat(hour[ends], sizes)) / HALF_LIFE_HOURS)
    recent = total(value * weight) / total(weight)
    repeated = np.where(sizes > 1, 1.0, np.nan)
    levels = {
        "mean": mean,
        "min": np.minimum.reduceat(value, starts),
        "max": np.maximum.reduceat(value, starts),
        "first": value[starts],
        "last": value[ends],
        "recent": recent,
        "change": (value[ends] - value[starts]) * repeated,
        "std": np.sqrt(total((value - np.repeat(mean, sizes)) ** 2) / sizes) * repeated,
    }
    rate = total(value) / hours
    # With no recent entry the output is unknown, not zero.
    recent_rate = np.where(hour[ends] < RECENT_HOURS, total(value * (hour < RECENT_HOURS)), np.nan)
    recent_rate /= min(hours, RECENT_HOURS)
    amounts = {"mean": rate, "recent": recent_rate, "change": recent_rate - rate}
    amount = is_amount[code[starts]]
    table = np.stack([np.where(amount, amounts.get(name, np.nan), levels[name]) for name in STATISTICS], axis=1)
    return code[starts], table


def _runs(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(starts_of_runs(*columns))
    return starts, np.append(starts[1:], len(columns[0])) - starts
