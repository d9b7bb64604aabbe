"""Thresholds, and a reference to compare live traffic with, from the tuning split.

Outcomes count only for models that never saw them: these members, or else the rehearsal's networks.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardcast.conformal import Cutoffs, fit_cutoffs
from wardcast.decisions import recall_thresholds
from wardcast.manifest import Reference
from wardcast.metrics import BinaryMetrics, ClassMetrics
from wardcast.scoring import Model
from wardcast.screening import significant
from wardcast_training.dataset import Stay
from wardcast_training.lexicon import grid_hours
from wardcast_training.offline import Scored, score_stays
from wardcast_training.progress import track
from wardcast_training.rehearsal import Rehearsal, matching_thresholds

DECILES = np.arange(1, 10) / 10
# Only inputs this common are described: a rare one says nothing about drift, and its deciles would describe persons.
COMMON_SHARE = 0.05
COMMON_STAYS = 20


@dataclass(frozen=True)
class Tuned:
    hours: tuple[float, ...]
    thresholds: np.ndarray | None
    reference: tuple[Reference, ...]
    conformal: tuple[Cutoffs, ...]


def tune(model: Model, tuning: Sequence[tuple[Stay, int]], rehearsal: Rehearsal | None = None) -> Tuned:
    """An hour at which no tuning patient who died was still there gets no thresholds, and takes its neighbours'."""
    label = {stay.encounter_id: outcome for stay, outcome in tuning}
    mortality = model.manifest.task == "mortality"
    hours, thresholds, reference, conformal = [], [], [], []
    for hour in track(grid_hours(model.encoder.vocabulary.window_hours), "Scoring the tuning split"):
        scored = score_stays(model, (stay for stay, _ in tuning), hour, model.manifest.members if mortality else None)
        truth = np.array([label[stay.encounter_id] for stay in scored.stays], dtype=np.intp)
        if not len(truth):
            continue
        mean = scored.probabilities[: model.default_samples].mean(axis=0, dtype=np.float64)
        if not mortality:
            reference.append(_reference(model, scored, ClassMetrics(mean, truth)()))
            conformal.append(fit_cutoffs(hour, mean, truth))
            continue
        risk, died = rehearsal.near(hour) if rehearsal else (mean[:, 1], truth == 1)
        reference.append(_reference(model, scored, BinaryMetrics(risk, died)()))
        if died.any():
            members = scored.probabilities[:, :, 1]
            hours.append(hour)
            thresholds.append(
                matching_thresholds(members, recall_thresholds(risk[None], died)[:, 0])
                if rehearsal
                else recall_thresholds(members, died)
            )
    return Tuned(tuple(hours), np.stack(thresholds) if thresholds else None, tuple(reference), tuple(conformal))


def _reference(model: Model, scored: Scored, metrics: dict[str, float]) -> Reference:
    probabilities = scored.probabilities[: model.default_samples]
    stays = len(scored.stays)
    shown = 1 if model.manifest.task == "mortality" else probabilities.mean(axis=0, dtype=np.float64).argmax(axis=1)
    risk = probabilities[:, np.arange(stays), shown]
    means = defaultdict(list)
    for stay in scored.stays:
        for name, value in model.encoder.input_means(stay.timeline.at_hour(scored.hour)).items():
            means[name].append(value)
    common = {
        name: each for name, each in sorted(means.items()) if len(each) >= max(COMMON_STAYS, COMMON_SHARE * stays)
    }
    return Reference(
        hour=scored.hour,
        encounters=stays,
        metrics={name: None if math.isnan(value) else round(value, 4) for name, value in metrics.items()},
        risk_deciles=_deciles(risk.mean(axis=0)),
        std_deciles=_deciles(risk.std(axis=0)),
        input_share={name: round(len(each) / stays, 4) for name, each in common.items()},
        input_deciles={name: _deciles(np.array(each)) for name, each in common.items() if not math.isnan(each[0])},
    )


def _deciles(values: np.ndarray) -> tuple[float, ...]:
    return tuple(significant(np.quantile(values.astype(np.float64), DECILES)).tolist())
