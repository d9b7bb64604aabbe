"""Cross-fitting: each patient's risk from a network whose teacher never saw them.

The members can then learn from all patients, while calibration and thresholds rest on all deaths and not on a fifth.
"""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.special import expit

from wardcast.calibration import fit_platt
from wardcast.uncertainty import logit
from wardcast_training.job import Job
from wardcast_training.networks.network import logits
from wardcast_training.networks.parameters import Parameters
from wardcast_training.recipe import MEMBERS_TREES
from wardcast_training.stack import VALIDATION_BATCH

MOST_EPOCHS = 4
# Stays are cut at random times. Those within this share of an hour speak for it, or else this share of the stays.
NEAR, FEWEST = 1 / 6, 1 / 4


def rehearsal_job(job: Job) -> Job:
    shorter = {
        "teacher_trees": min(job.recipe.teacher_trees, MEMBERS_TREES),
        "epochs": min(job.recipe.epochs, MOST_EPOCHS),
    }
    return replace(job, method="ensemble", recipe=job.recipe.model_copy(update=shorter), rehearsing=True)


class Rehearsal:
    def __init__(self, job: Job, networks: Parameters) -> None:
        """`networks` were fitted to `rehearsal_job(job)`."""
        cohort, fold = job.cohort, job.cohort.folds(job.recipe.rehearsals, job.seed)
        chosen, scores = [], []
        for member in np.unique(fold).tolist():
            slots = cohort.slots[fold == member]
            own = {name: each[member : member + 1] for name, each in networks.items()}
            chosen.append(unseen := np.unique(slots[slots >= 0]))
            for some in np.split(unseen, range(VALIDATION_BATCH, len(unseen), VALIDATION_BATCH)):
                scores.append(logits(own, cohort.examples.batch(some[None], job.device))[0, :, 1])
        examples, raw = np.concatenate(chosen), torch.cat(scores).cpu().numpy().astype(np.float64)
        self._stays, self._window = len(cohort.slots), job.encoder.vocabulary.window_hours
        self._died = cohort.examples.labels[examples] == 1
        self._hours = cohort.examples.progress[examples] * self._window
        self.slope, self.intercept = fit_platt(expit(raw)[None], self._died, self._stays)
        self._risk = expit(self.slope * raw + self.intercept)

    def near(self, hour: float) -> tuple[Float[np.ndarray, " cuts"], Bool[np.ndarray, " cuts"]]:
        """Calibrated risks and outcomes. At the end of the window every stay that lasts so long has a cut."""
        distance = np.abs(self._hours - hour)
        enough = np.sort(distance)[min(len(distance) - 1, int(FEWEST * self._stays))]
        near = distance <= max(enough, NEAR * hour if hour < self._window else 0)
        return self._risk[near], self._died[near]


def matching_thresholds(
    risk: Float[np.ndarray, "members patients"], of_mean: Float[np.ndarray, " recalls"]
) -> Float[np.ndarray, "recalls members"]:
    """Each member's threshold picks out as many of these patients as `of_mean` does from the members' mean risk."""
    mean, own = np.sort(logit(risk.mean(axis=0, dtype=np.float64))), np.sort(logit(risk), axis=1)
    shifts = np.stack([np.interp(logit(of_mean), mean, each - mean) for each in own], axis=1)
    thresholds: np.ndarray = expit(logit(of_mean)[:, None] + shifts).astype(np.float32)
    return thresholds
