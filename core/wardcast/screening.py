"""Which of a timeline's events count, in the model's units, and the reason for each that does not."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from wardcast.terminology import Conversion, Terminology, bare_code, fold_code, fold_unit
from wardcast.timeline import Timeline
from wardcast.times import HOUR
from wardcast.vocabulary import Vocabulary

HEIGHT = "Height"


class Fate(IntEnum):
    """In order of precedence: an event gets the first reason that applies."""

    used = 0
    after_as_of = 1
    before_window = 2
    unknown_code = 3
    missing_value = 4
    unknown_unit = 5
    implausible_value = 6
    not_present = 7
    unseen_combination = 8
    duplicate = 9


class _Reading(NamedTuple):
    """How to read one pair of code and unit. A NaN factor stands for an unknown unit."""

    code: int = -1
    factor: float = 1.0
    offset: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    assumed_unit: bool = False
    on_off: bool = False


@dataclass(frozen=True)
class Screened:
    """For each event of the timeline, in its order."""

    fate: Int[np.ndarray, " events"]
    code: Int[np.ndarray, " events"]
    value: Float[np.ndarray, " events"]
    assumed_unit: Bool[np.ndarray, " events"]
    # The used events' positions, sorted by code, time and value, so that their order as sent never matters.
    used: Int[np.ndarray, " used"]


class Screen:
    def __init__(self, vocabulary: Vocabulary, terminology: Terminology) -> None:
        self._vocabulary = vocabulary
        self._terminology = terminology
        self._index = {fold_code(code.name): index for index, code in enumerate(vocabulary.codes)}
        # One more entry at the end, for the index -1 of an unknown code.
        self._kinds = np.array([*(code.kind for code in vocabulary.codes), ""])
        self._never_with = [
            (index, self._index[fold_code(code.never_with)])
            for index, code in enumerate(vocabulary.codes)
            if code.never_with
        ]
        self._reading = lru_cache(maxsize=8192)(self._find_reading)

    def window_start(self, timeline: Timeline) -> int:
        start = max(timeline.admitted_at, timeline.as_of - round(self._vocabulary.window_hours * HOUR))
        return start - round(self._vocabulary.lookback_hours * HOUR)

    def __call__(self, timeline: Timeline) -> Screened:
        events = timeline.events
        pairs: dict[tuple[str, str | None], int] = {}
        pair = [pairs.setdefault(each, len(pairs)) for each in zip(events.code, events.unit, strict=True)]
        readings = np.array([self._reading(*each) for each in pairs], dtype=float).reshape(-1, len(_Reading._fields))
        code, factor, offset, low, high, assumed, on_off = readings[np.array(pair, dtype=np.intp)].T
        code = code.astype(np.intp)
        kind = self._kinds[code]
        is_text, is_number, on_off = kind == "text", (kind == "level") | (kind == "amount"), on_off > 0
        with np.errstate(over="ignore", invalid="ignore"):
            value = significant(events.value * factor + offset)

        # Texts get a rank in place of a value, so that equal ones are found as duplicates.
        texts = {at: (events.text[at] or "").strip() for at in np.flatnonzero(is_text).tolist()}
        rank = {text: place for place, text in enumerate(sorted({"", *texts.values()}))}
        identity = np.where(is_number, value, 0.0)
        identity[list(texts)] = [rank[text] for text in texts.values()]
        # "MechVent" with the text "no" must not read as ventilated.
        worded = np.zeros(len(events), dtype=bool)
        worded[on_off] = [bool(events.text[at]) for at in np.flatnonzero(on_off)]
        no_value = np.isnan(events.value)

        fate = np.zeros(len(events), dtype=np.int8)
        for reason, applies in (
            (Fate.not_present, (kind == "flag") & (value == 0)),
            (Fate.implausible_value, is_number & ~((low <= value) & (value <= high) & np.isfinite(value))),
            (Fate.implausible_value, on_off & ~no_value & (value != 0) & (value != 1)),
            (Fate.unknown_unit, np.isnan(factor)),
            (Fate.missing_value, ((is_number | worded) & no_value) | (is_text & (identity == 0))),
            (Fate.unknown_code, code < 0),
            (Fate.before_window, events.time < self.window_start(timeline)),
            (Fate.after_as_of, events.known_at > timeline.as_of),
        ):
            fate[applies] = reason
        for masked, flag in self._never_with:
            if ((code == flag) & (fate == Fate.used)).any():
                fate[(code == masked) & (fate == Fate.used)] = Fate.unseen_combination

        used = np.flatnonzero(fate == 0)
        used = used[np.lexsort((identity[used], events.time[used], code[used]))]
        fresh = starts_of_runs(code[used], events.time[used], identity[used])
        fate[used[~fresh]] = Fate.duplicate
        return Screened(fate, code, np.where(is_number, value, np.nan), assumed > 0, used[fresh])

    def _find_reading(self, code: str, unit: str | None) -> _Reading:
        measurement = self._terminology.find(code)
        index = self._index.get(fold_code(measurement.name if measurement else code), -1)
        if index < 0:
            return _Reading()
        known = self._vocabulary.codes[index]
        unit = (unit or "").strip()
        if known.kind in ("flag", "text"):
            return _Reading(index, on_off=measurement is not None)
        if measurement is None:
            same = not unit or fold_unit(unit) == fold_unit(known.unit or "")
            return _Reading(index, 1.0 if same else math.nan, assumed_unit=not unit and bool(known.unit))
        if unit:
            conversion = self._terminology.conversion(measurement, unit)
        else:
            conversion = None if bare_code(code) in measurement.loinc_needing_unit else Conversion()
        if conversion is None:
            return _Reading(index, math.nan)
        assumed = not unit and measurement.has_dimension
        return _Reading(index, conversion.factor, conversion.offset, measurement.low, measurement.high, assumed)


def significant(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Six significant digits: 98.6 °F is then exactly 37 °C, and a value stored as float32 is the one that was sent."""
    magnitude = np.floor(np.log10(np.clip(np.abs(values), 1e-12, 1e30)))
    scale = 10.0 ** (5 - magnitude)
    rounded: np.ndarray = np.round(np.where(np.abs(values) > 1e30, np.inf, values) * scale) / scale
    return rounded


def starts_of_runs(*columns: np.ndarray) -> Bool[np.ndarray, " n"]:
    """True for each row of sorted columns that differs from the row before it."""
    starts = np.zeros(len(columns[0]), dtype=bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts
