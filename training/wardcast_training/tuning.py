"""What is learned from the tuning split, on which no member was fitted: calibration, thresholds and a reference."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.decisions import recall_thresholds
from wardcast.manifest import Reference
from wardcast.metrics import BinaryMetrics, ClassMetrics
from wardcast.scoring import Model
from wardcast.screening import significant
from wardcast_training.calibration import fit_platt
from wardcast_training.dataset import Stay
from wardcast_training.lexicon import grid_hours
from wardcast_training.offline import Scored, score_stays
from wardcast_training.progress import track

DECILES = np.arange(1, 10) / 10
# Only inputs this common are described: a rare one says nothing about drift, and its deciles would describe persons.
COMMON_SHARE = 0.05
COMMON_STAYS = 20


@dataclass(frozen=True)
class Tuned:
    hours: tuple[float, ...]
    thresholds: np.ndarray | None
    reference: tuple[Reference, ...]


def calibration(model: Model, tuning: Sequence[tuple[Stay, int]]) -> tuple[float, float]:
    """The slope and intercept that calibrate a mortality model through the stay."""
    window = model.encoder.vocabulary.window_hours
    scored = [score_stays(model, (stay for stay, _ in tuning), window * share) for share in (0.25, 0.5, 1)]
    died = np.array([stay.died for each in scored for stay in each.stays], dtype=bool)
    if not died.any():
        return 1.0, 0.0
    risk = np.concatenate([each.probabilities[:, :, 1] for each in scored], axis=1)
    return fit_platt(risk, died, max(len(each.stays) for each in scored))


def tune(model: Model, tuning: Sequence[tuple[Stay, int]]) -> Tuned:
    """An hour at which no tuning patient who died was still there gets no thresholds, and takes its neighbours'."""
    label = {stay.encounter_id: outcome for stay, outcome in tuning}
    mortality = model.manifest.task == "mortality"
    hours, thresholds, reference = [], [], []
    for hour in track(grid_hours(model.encoder.vocabulary.window_hours), "Scoring the tuning split"):
        scored = score_stays(model, (stay for stay, _ in tuning), hour, model.manifest.members if mortality else None)
        truth = np.array([label[stay.encounter_id] for stay in scored.stays], dtype=np.intp)
        if len(truth):
            reference.append(_reference(model, scored, truth))
        if mortality and truth.any():
            hours.append(hour)
            thresholds.append(recall_thresholds(scored.probabilities[:, :, 1], truth == 1))
    return Tuned(tuple(hours), np.stack(thresholds) if thresholds else None, tuple(reference))


def _reference(model: Model, scored: Scored, truth: np.ndarray) -> Reference:
    probabilities = scored.probabilities[: model.default_samples]
    mean = probabilities.mean(axis=0, dtype=np.float64)
    if model.manifest.task == "mortality":
        metrics, risk = BinaryMetrics(mean[:, 1], truth == 1)(), probabilities[:, :, 1]
    else:
        metrics, risk = ClassMetrics(mean, truth)(), probabilities[:, np.arange(len(truth)), mean.argmax(axis=1)]
    means = defaultdict(list)
    for stay in scored.stays:
        for name, value in model.encoder.input_means(stay.timeline.at_hour(scored.hour)).items():
            means[name].append(value)
    common = {
        name: each for name, each in sorted(means.items()) if len(each) >= max(COMMON_STAYS, COMMON_SHARE * len(truth))
    }
    return Reference(
        hour=scored.hour,
        encounters=len(truth),
        metrics={name: None if math.isnan(value) else round(value, 4) for name, value in metrics.items()},
        risk_deciles=_deciles(risk.mean(axis=0)),
        std_deciles=_deciles(risk.std(axis=0)),
        input_share={name: round(len(each) / len(truth), 4) for name, each in common.items()},
        input_deciles={name: _deciles(np.array(each)) for name, each in common.items() if not math.isnan(each[0])},
    )


def _deciles(values: np.ndarray) -> tuple[float, ...]:
    return tuple(significant(np.quantile(values.astype(np.float64), DECILES)).tolist())
