"""What a member is shown in a step, and the answers that it is to give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from wardcast_training.examples import HOUR_SOURCE, Examples
from wardcast_training.networks.network import Batch
from wardcast_training.teacher import Teacher, TreeFeatures

Generators = Sequence[np.random.Generator]
SWAPPED_SHARE = (0.2, 0.5)
# This share of mixed stays loses a random part of its codes after it is labelled, which teaches the network to give the
# average over what it was not told.
THINNED_SHARE = 0.04


class Lesson(NamedTuple):
    batch: Batch
    targets: Float[Tensor, "members batch classes"]


class RealStays:
    """Real outcomes. In training a share of each stay's codes is dropped."""

    def __init__(self, examples: Examples, classes: int, dropout: float, device: torch.device) -> None:
        self._examples, self._classes, self._dropout, self._device = examples, classes, dropout, device

    def __call__(self, chosen: Int[np.ndarray, "members batch"], generators: Generators, *, training: bool) -> Lesson:
        batch = self._examples.batch(chosen, self._device)
        if training and self._dropout:
            dropped = _choose_sources(self._examples, np.full(chosen.shape, self._dropout), generators)
            factors = ~dropped / np.float32(1 - self._dropout)
            factors[..., HOUR_SOURCE] = 1
            _scale(self._examples, batch, factors)
        labels = torch.from_numpy(self._examples.labels[chosen]).to(self._device)
        return Lesson(batch, torch.nn.functional.one_hot(labels, self._classes).float())


class MixedStays:
    """Stays in which some codes' measurements are another stay's, labelled by each member's teacher."""

    def __init__(
        self, examples: Examples, features: TreeFeatures, teachers: Sequence[Teacher], device: torch.device
    ) -> None:
        self._examples, self._features, self._teachers, self._device = examples, features, teachers, device

    def __call__(self, chosen: Int[np.ndarray, "members batch"], generators: Generators, *, training: bool) -> Lesson:
        examples, size = self._examples, chosen.shape[1]
        # In order of time, each stay's donor is its neighbour, if that has as many bags.
        chosen = np.take_along_axis(chosen, np.argsort(examples.progress[chosen], axis=1, kind="stable"), axis=1)
        bags = examples.bags[chosen]
        shares = np.stack([each.uniform(*SWAPPED_SHARE, size) for each in generators]) * (bags == np.roll(bags, 1, 1))
        swapped = torch.from_numpy(_choose_sources(examples, shares, generators)).to(self._device)
        batch = examples.batch(chosen, self._device)
        for table, (weights, tokens) in batch.mixtures.items():
            mask = swapped[:, :, None, examples.sources_of(table, tokens)]
            torch.where(mask, weights.roll(1, dims=1), weights, out=weights)

        rows = zip(self._teachers, self._features(batch), examples.progress[chosen], strict=True)
        risk = np.stack([teacher.risk(features, progress) for teacher, features, progress in rows])
        if training:
            lost = np.stack([each.random(size) * (each.random(size) < THINNED_SHARE) for each in generators])
            _scale(examples, batch, ~_choose_sources(examples, lost, generators))
        return Lesson(
            batch, torch.tensor(np.stack([1 - risk, risk], axis=-1), dtype=torch.float32, device=self._device)
        )


def _choose_sources(
    examples: Examples, shares: Float[np.ndarray, "members batch"], generators: Generators
) -> np.ndarray:
    lots = np.stack([each.random((shares.shape[1], examples.sources), np.float32) for each in generators])
    chosen: np.ndarray = lots < shares[..., None]
    chosen[..., HOUR_SOURCE] = False
    return chosen


def _scale(examples: Examples, batch: Batch, factors: Float[np.ndarray, "members batch sources"]) -> None:
    by_source = torch.from_numpy(factors).to(batch.bags.device, torch.float32)
    for table, (weights, tokens) in batch.mixtures.items():
        weights.mul_(by_source[:, :, None, examples.sources_of(table, tokens)])
