"""A teacher: the mean logit of boosted trees and an additive model, which err in different ways."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from jaxtyping import Float

from wardcast.encoding import Encoder
from wardcast_training.distilling.additive import fit_additive, smooth_basis
from wardcast_training.distilling.forest import MOST_LEAVES, Forest, columns_of
from wardcast_training.distilling.layout import Inputs, Layout
from wardcast_training.examples import SLOTS_AT_THE_END, Cohort

ROWS_TOGETHER = 512
# The share of the label that comes from the end-of-window models, at the end. It falls with the square of the hour.
END_SHARE = 0.9
# A stay's cuts are near copies of each other, so each teacher takes this many of them.
CUTS_TAKEN = 3
_BINNING = {"max_bin": 31, "zero_as_missing": True, "feature_pre_filter": False, "num_threads": 1, "verbose": -1}


class Material:
    """A cohort as teachers read it, worked out once for all of them."""

    def __init__(self, cohort: Cohort, encoder: Encoder) -> None:
        self.cohort, self.layout = cohort, Layout(encoder)
        self._rows = np.unique(cohort.slots[cohort.slots >= 0])
        parts = np.split(self._rows, range(ROWS_TOGETHER, len(self._rows), ROWS_TOGETHER))
        inputs = [self._inputs(part) for part in parts]
        self.mass: Float[np.ndarray, " tokens"] = np.sum([each.sum(0, np.float64) for each in inputs], axis=0)
        self.mass /= len(self._rows)
        self.basis = smooth_basis(self.layout, self.mass)
        self.terms = scipy.sparse.vstack([each @ self.basis for each in inputs], format="csr")
        self._places = scipy.sparse.csr_matrix(scipy.sparse.vstack([self.layout.places(each) for each in inputs]))

    def _inputs(self, examples: np.ndarray) -> Inputs:
        return self.layout.inputs(self.cohort.examples.batch(examples[None], torch.device("cpu")))

    def questions(self, examples: np.ndarray) -> "Questions":
        return Questions.of(self.layout, self._inputs(examples), self.cohort.examples.progress[examples])

    def rows_of(self, examples: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._rows, examples)

    def for_trees(self, rows: np.ndarray, weights: np.ndarray) -> Any:
        """With the whole cohort's bins. `Dataset.subset` would be quicker, but it has crashed LightGBM 4.7."""
        import lightgbm

        died = self.cohort.examples.labels[self._rows[rows]]
        return lightgbm.Dataset(self._places[rows], died, self._binned, weights, params=_BINNING)

    @cached_property
    def _binned(self) -> Any:
        import lightgbm

        return lightgbm.Dataset(self._places, params=_BINNING).construct()


class Questions(NamedTuple):
    """Stays to label. `progress` runs from 0 at admission to 1 at the end of the window."""

    inputs: Inputs
    columns: Float[np.ndarray, "2*features examples"]
    progress: Float[np.ndarray, " examples"]

    @classmethod
    def of(cls, layout: Layout, inputs: Inputs, progress: np.ndarray) -> "Questions":
        return cls(inputs, columns_of(layout.places(inputs).toarray()), progress)


@dataclass(frozen=True)
class _Pair:
    trees: Forest
    token_weights: Float[np.ndarray, " tokens"]
    intercept: float

    def logits(self, asked: Questions) -> np.ndarray:
        mean: np.ndarray = (self.trees(asked.columns) + asked.inputs @ self.token_weights + self.intercept) / 2
        return mean


class Teacher:
    """A pair of models for the whole stay, blended with a pair for its end, which are the better ones there."""

    def __init__(
        self,
        material: Material,
        stay_weights: Float[np.ndarray, " stays"],
        trees: int,
        generator: np.random.Generator,
        *,
        draw_prior: bool = False,
    ) -> None:
        """With `draw_prior` the prior is centred on a draw from itself, so teachers differ where data is silent."""
        layout, slots = material.layout, material.cohort.slots
        centre = generator.standard_normal(material.basis.shape[1]) * draw_prior
        cuts = generator.permuted(slots[:, SLOTS_AT_THE_END - 1 :], axis=1)
        cuts = np.take_along_axis(cuts, np.argsort(cuts < 0, axis=1, kind="stable"), axis=1)[:, :CUTS_TAKEN]
        self._whole = self._end = _fit_pair(material, cuts, stay_weights, trees, centre, generator)
        # Where most stays are over by the end of the window, those left are too few to learn from alone.
        if 2 * np.count_nonzero(stay_weights[slots[:, 0] >= 0]) > np.count_nonzero(stay_weights):
            self._end = _fit_pair(material, slots[:, :1], stay_weights, trees, centre, generator)

        weights = (self._whole.token_weights + self._end.token_weights) / 2
        # Trees are flat past the values that they saw, and blind to a category that never came. There the additive
        # model speaks for both.
        unseen = (material.mass == 0) & ~layout.numeric
        self._beyond = (weights - weights[layout.inner] + weights * unseen) / 2
        self.token_weights: Float[np.ndarray, " tokens"] = weights / 2 + self._beyond

    def logits(self, asked: Questions) -> Float[np.ndarray, " examples"]:
        whole = self._whole.logits(asked)
        end = whole if self._end is self._whole else self._end.logits(asked)
        blended: np.ndarray = whole + END_SHARE * asked.progress**2 * (end - whole) + asked.inputs @ self._beyond
        return blended


def bootstrapped(material: Material, trees: int, generator: np.random.Generator) -> Teacher:
    """What other patients might have taught: Bayesian-bootstrap weights, and a prior of its own."""
    patient = material.cohort.patient
    weights = generator.exponential(size=int(patient.max()) + 1)[patient]
    return Teacher(material, weights, trees, generator, draw_prior=True)


def _fit_pair(
    material: Material,
    slots: np.ndarray,
    stay_weights: np.ndarray,
    trees: int,
    centre: np.ndarray,
    generator: np.random.Generator,
) -> _Pair:
    import lightgbm

    stay, column = np.nonzero((slots >= 0) & (stay_weights[:, None] > 0))
    stays = len(np.unique(stay))
    # A stay that was resampled twice has the same examples twice.
    examples, position = np.unique(slots[stay, column], return_inverse=True)
    rows, weights, per_stay = material.rows_of(examples), np.bincount(position, stay_weights[stay]), len(stay) / stays
    settings = {
        "objective": "binary",
        "learning_rate": 13.5 / max(trees, 70),
        "num_leaves": MOST_LEAVES,
        "extra_trees": True,
        # These limits count stays, not their cuts.
        "min_data_in_leaf": round(min(30, stays / 8) * per_stay),
        "lambda_l2": 5 * per_stay,
        "feature_fraction": 0.15,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "seed": int(generator.integers(2**31)),
        "deterministic": True,
        "force_col_wise": True,
    }
    booster = lightgbm.train(settings | _BINNING, material.for_trees(rows, weights), trees)
    died = material.cohort.examples.labels[examples]
    coefficients, intercept = fit_additive(material.terms[rows], died, weights / per_stay, centre)
    return _Pair(Forest(booster), (material.basis @ coefficients).astype(np.float32), intercept)
