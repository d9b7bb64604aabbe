"""Inputs whose latest value is too far out for the model to weigh.

The encoder reads all values past a code's outermost knot alike. The range seen in training does not reveal that: it is
stretched by a few errors, and takes in a heart rate of 0 and a potassium of 12.
"""

import numpy as np

from wardcast.accounting import NAMED_CODES
from wardcast.encoding import Encoder
from wardcast.reply import Caution
from wardcast.screening import Screened
from wardcast.timeline import Timeline


def extreme_values(encoder: Encoder, timeline: Timeline, screened: Screened) -> list[Caution]:
    """Extreme is past the outermost knot by more than that knot's distance from its neighbour."""
    code, time, value = (each[screened.used] for each in (screened.code, timeline.events.time, screened.value))
    names = []
    for index in np.unique(code).tolist():
        known = encoder.vocabulary.codes[index]
        measurement = encoder.terminology.find(known.name)
        # An amount's knots are rates, which no single entry can be compared with.
        if known.kind != "level" or len(known.knots) < 2 or (measurement and measurement.kind == "size"):
            continue
        own = code == index
        latest = value[own & (time == time[own][-1])].mean()
        if not 2 * known.knots[0] - known.knots[1] <= latest <= 2 * known.knots[-1] - known.knots[-2]:
            names.append(known.name)
    if not names:
        return []
    shown = ", ".join(names[:NAMED_CODES]) + (" and more" if len(names) > NAMED_CODES else "")
    message = f"The model reads a value this extreme like a milder one, so the risk may be too low: {shown}."
    return [Caution(code="extreme_value", message=message)]
