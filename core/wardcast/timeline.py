"""One encounter as every source hands it to the encoder."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from wardcast.times import HOUR

Gender = Literal["female", "male", "other"]


@dataclass(frozen=True)
class Context:
    age: float | None = None
    gender: Gender | None = None
    ethnicity: str | None = None
    care_unit: str | None = None
    height_cm: float | None = None


@dataclass(frozen=True)
class Events:
    """Columns of equal length, in any order. Times are microseconds since 1970 UTC; an absent value is NaN."""

    time: Int[np.ndarray, " events"]
    available_at: Int[np.ndarray, " events"]
    code: list[str]
    value: Float[np.ndarray, " events"]
    unit: list[str | None]
    text: list[str | None]

    def __len__(self) -> int:
        return len(self.code)

    @property
    def known_at(self) -> Int[np.ndarray, " events"]:
        known: np.ndarray = np.maximum(self.time, self.available_at)
        return known


@dataclass(frozen=True)
class Timeline:
    admitted_at: int
    as_of: int
    context: Context
    events: Events

    @property
    def hours(self) -> float:
        """Hours from admission to the prediction time."""
        return (self.as_of - self.admitted_at) / HOUR

    def at_hour(self, hour: float) -> "Timeline":
        """The same encounter, asked about at another time. The encoder leaves out what was not yet known."""
        return replace(self, as_of=self.admitted_at + round(hour * HOUR))
