"""Fitting members, several at once on stacked weights, each with its own seed, data order and early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from jaxtyping import Float
from safetensors import SafetensorError
from torch import Tensor

from wardcast.encoding import Encoder
from wardcast.errors import DeviceError, WardcastError
from wardcast.names import Device, Method
from wardcast_training.curvature import with_scales
from wardcast_training.examples import Cohort
from wardcast_training.lessons import Lesson, MixedStays, RealStays
from wardcast_training.networks.network import logits
from wardcast_training.networks.parameters import (
    LOG_SCALE,
    EmbeddingPenalty,
    Parameters,
    initial_parameters,
    is_bayesian,
    prior_loss,
    sample,
)
from wardcast_training.recipe import Recipe
from wardcast_training.teacher import Teacher, TreeFeatures

# Members are stacked up to this many, and this many weights in all. Beyond that the processor's cache is the limit.
STACKED_MEMBERS = 5
STACKED_WEIGHTS = 2_000_000
VALIDATION_BATCH = 256
VALIDATION_DRAWS = 8
VALIDATION_ROUNDS = 3
# Streams of one member's randomness. Each epoch has its own, so a checkpoint needs no generator's state.
_START, _VALIDATION, _EPOCH, _TEACHER = range(4)


@dataclass(frozen=True)
class Job:
    cohort: Cohort
    encoder: Encoder
    recipe: Recipe
    method: Method
    classes: int
    seed: int
    device: torch.device

    @cached_property
    def tree_features(self) -> tuple[TreeFeatures, Any]:
        features = TreeFeatures(self.encoder)
        return features, features.of_cohort(self.cohort)


@dataclass(frozen=True)
class Epoch:
    members: range
    number: int
    best_loss: float
    last: bool


def torch_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceError("CUDA was asked for, but PyTorch finds no usable GPU. Use --device cpu, or a CUDA build.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def fit(job: Job, members: int, checkpoints: Path | None, on_epoch: Callable[[Epoch], None]) -> Parameters:
    """Each member's weights from its best epoch. With the same `checkpoints` folder, a stopped fit goes on."""
    if job.method != "ensemble" and job.recipe.posterior == "curvature":
        centre = replace(job, method="ensemble", recipe=job.recipe.model_copy(update={"vary": "seed"}))
        weights = fit(centre, 1, checkpoints, on_epoch)
        names = [name for name in weights if is_bayesian(name, job.method, job.recipe)]
        return with_scales(weights, names, job.cohort, job.recipe, job.seed)
    size = sum(each.numel() for each in _initial(job, range(1)).values())
    together = max(1, min(STACKED_MEMBERS, STACKED_WEIGHTS // size))
    fitted = []
    for first in range(0, members, together):
        stack = _Stack(job, range(first, min(first + together, members)))
        path = checkpoints and checkpoints / f"members-{stack.members.start}-{stack.members.stop}.safetensors"
        if path and path.exists():
            stack.restore(path)
            on_epoch(stack.report())
        while not stack.done:
            stack.run_epoch()
            if path:
                stack.save(path)
            on_epoch(stack.report())
        if not stack.best_loss.isfinite().all():
            raise WardcastError("Training diverged: the loss is not a number. Lower the recipe's learning_rate.")
        fitted.append(stack.best)
    return {name: torch.cat([each[name] for each in fitted]) for name in fitted[0]}


def _initial(job: Job, members: range) -> Parameters:
    counts = np.bincount(job.cohort.examples.labels[job.cohort.slots.max(axis=1)], minlength=job.classes)
    return initial_parameters(job.recipe, job.method, job.encoder, counts, [(job.seed, m, _START) for m in members])


class _Stack:
    def __init__(self, job: Job, members: range) -> None:
        self.job, self.members = job, members
        recipe = job.recipe
        self.live = {name: each.to(job.device).requires_grad_() for name, each in _initial(job, members).items()}
        self.average = {name: each.detach().clone() for name, each in self.live.items()}
        self.best = {name: each.detach().clone() for name, each in self.live.items()}
        self.best_loss = torch.full((len(members),), math.inf, device=job.device)
        self.best_epoch = torch.zeros(len(members), dtype=torch.int64, device=job.device)
        self.epochs = torch.zeros((), dtype=torch.int64)
        scale_rate = recipe.scale_learning_rate or recipe.learning_rate
        groups = [
            {"params": [each], "lr": scale_rate if name.endswith(LOG_SCALE) else recipe.learning_rate}
            for name, each in self.live.items()
        ]
        self.optimiser = torch.optim.Adam(groups, fused=True)
        self.penalty = EmbeddingPenalty(job.encoder, recipe, job.device)

        # Early stopping looks at a fold of the training patients, which leaves the tuning split untouched.
        folds = min(recipe.folds, int(job.cohort.patient.max()) + 1)
        fold = job.cohort.folds(folds, job.seed)
        self.held = [fold == (member % folds if recipe.vary == "fold" else 0) for member in members]
        self.stays = round(len(fold) * (1 - 1 / folds))
        usable = float((job.cohort.slots >= 0).mean())
        self.steps = max(recipe.min_steps, round(self.stays * usable / recipe.batch_size))
        self.validated = math.ceil(VALIDATION_ROUNDS * len(fold) * usable / folds)

    @cached_property
    def lessons(self) -> RealStays | MixedStays:
        job, recipe = self.job, self.job.recipe
        if not recipe.teacher_trees:
            return RealStays(job.cohort.examples, job.classes, recipe.code_dropout, job.device)
        features, table = job.tree_features
        teachers = [
            Teacher(job.cohort, table, self._stay_weights(each), recipe.teacher_trees, each)
            for each in self._generators(_TEACHER)
        ]
        return MixedStays(job.cohort.examples, features, teachers, job.device)

    def _stay_weights(self, generator: np.random.Generator) -> np.ndarray:
        """Teachers of the same patients would agree too well. The Bayesian bootstrap shows what others might teach."""
        patient = self.job.cohort.patient
        if self.job.method != "ensemble" or self.job.recipe.vary == "seed":
            return np.ones(len(patient))
        return np.take(generator.exponential(size=int(patient.max()) + 1), patient)

    @property
    def improving(self) -> Tensor:
        return int(self.epochs) - self.best_epoch < self.job.recipe.patience

    @property
    def done(self) -> bool:
        return int(self.epochs) >= self.job.recipe.epochs or not self.improving.any()

    def report(self) -> Epoch:
        return Epoch(self.members, int(self.epochs), float(self.best_loss.mean()), self.done)

    def run_epoch(self) -> None:
        recipe, epoch = self.job.recipe, int(self.epochs)
        generators = self._generators(_EPOCH, epoch)
        order = self._pick([~held for held in self.held], self.steps * recipe.batch_size, generators)
        for step, chosen in enumerate(np.split(order, self.steps, axis=1), start=epoch * self.steps + 1):
            self._step(step, self.lessons(chosen, generators, training=True), generators)
        loss = self._validation_loss()
        # A member that has stopped stays stopped, so its result does not depend on the others in its stack.
        better = (loss < self.best_loss) & self.improving
        self.epochs += 1
        self.best_loss[better], self.best_epoch[better] = loss[better], epoch + 1
        for name, each in self.average.items():
            self.best[name][better] = each[better]

    def _step(self, step: int, lesson: Lesson, generators: list[np.random.Generator]) -> None:
        recipe = self.job.recipe
        output = logits(sample(self.live, generators), lesson.batch).log_softmax(dim=-1)
        ramp = min(1.0, step / recipe.annealing_steps)
        loss = -(lesson.targets * output).sum(dim=-1).mean(dim=1) + self.penalty(self.live)
        loss = loss + prior_loss(self.live, recipe) * (recipe.kl_weight * ramp / self.stays)
        gradients = torch.autograd.grad(loss.sum(), list(self.live.values()), materialize_grads=True)
        norm = torch.stack([torch.linalg.vector_norm(each, dim=(1, 2)) for each in gradients]).square().sum(0).sqrt()
        clip = (recipe.clip_norm / norm).clamp(max=1)[:, None, None]
        for each, gradient in zip(self.live.values(), gradients, strict=True):
            each.grad = (gradient * clip).contiguous()
        self.optimiser.step()
        # A running average of the weights, corrected for its start as Adam corrects its moments.
        share = (1 - recipe.averaging) / (1 - recipe.averaging**step)
        for name, each in self.live.items():
            self.average[name].lerp_(each.detach(), share)

    def _validation_loss(self) -> Float[Tensor, " members"]:
        """The same cuts and draws every epoch, so that only the weights move the loss."""
        generators = self._generators(_VALIDATION)
        picks = self._pick(self.held, self.validated, generators)
        bayesian = any(name.endswith(LOG_SCALE) for name in self.average)
        draws = [sample(self.average, generators) for _ in range(VALIDATION_DRAWS if bayesian else 1)]
        losses = []
        for first in range(0, self.validated, VALIDATION_BATCH):
            batch, targets = self.lessons(picks[:, first : first + VALIDATION_BATCH], generators, training=False)
            drawn = torch.stack([logits(weights, batch).log_softmax(dim=-1) for weights in draws])
            losses.append((targets * (math.log(len(draws)) - drawn.logsumexp(dim=0))).sum(dim=-1))
        return torch.cat(losses, dim=1).mean(dim=1)

    def _pick(self, among: list[np.ndarray], count: int, generators: list[np.random.Generator]) -> np.ndarray:
        return np.stack([self.job.cohort.pick(own, count, each) for own, each in zip(among, generators, strict=True)])

    def _generators(self, *stream: int) -> list[np.random.Generator]:
        return [np.random.default_rng((self.job.seed, member, *stream)) for member in self.members]

    def _state(self) -> dict[str, Tensor]:
        state = {"best_loss": self.best_loss, "best_epoch": self.best_epoch, "epochs": self.epochs}
        for name, each in self.live.items():
            state |= {f"live/{name}": each.data, f"average/{name}": self.average[name], f"best/{name}": self.best[name]}
        return state

    def save(self, path: Path) -> None:
        moments = {
            f"adam/{index}/{name}": each
            for index, own in self.optimiser.state_dict()["state"].items()
            for name, each in own.items()
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(self._state() | moments, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)

    def restore(self, path: Path) -> None:
        try:
            saved = safetensors.torch.load(path.read_bytes())
        except SafetensorError:
            raise WardcastError(f"The checkpoint {path} is damaged. Delete it to fit those members again.") from None
        for name, each in self._state().items():
            each.copy_(saved[name])
        moments = {
            index: {name: saved[f"adam/{index}/{name}"].clone() for name in ("step", "exp_avg", "exp_avg_sq")}
            for index in range(len(self.live))
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
