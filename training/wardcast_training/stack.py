"""Several members fitted at once on stacked weights, each with its own seed, data order and early stopping."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wardcast_training.devices import mixed_precision
from wardcast_training.distilling.student import TaughtLessons
from wardcast_training.distilling.teacher import Teacher, bootstrapped, side_by_side
from wardcast_training.examples import SCORED_TOGETHER, Generators
from wardcast_training.job import Job
from wardcast_training.lessons import Lesson, Lessons, RealLessons
from wardcast_training.networks.parameters import (
    LOG_SCALE,
    EmbeddingPenalty,
    Parameters,
    initial_parameters,
    prior_loss,
    sample,
)

VALIDATION_DRAWS = 8
VALIDATION_ROUNDS = 3
WARM_UP_STEPS = 20
# Streams of one member's randomness. Each epoch has its own, so a checkpoint needs no generator's state.
_START, _VALIDATION, _EPOCH, _TEACHER, _SHARED, SPREAD = range(6)


@dataclass(frozen=True)
class Epoch:
    members: range
    number: int
    best_loss: float
    last: bool


def initial(job: Job, members: range) -> Parameters:
    if job.start is not None:
        return {name: each.repeat(len(members), 1, 1) for name, each in job.start.items()}
    counts = np.bincount(job.cohort.outcomes, minlength=job.classes)
    seeds = [(job.seed, member, _START) for member in members]
    return initial_parameters(job.recipe, job.method, job.cohort.examples.tokens, counts, seeds)


class Stack:
    def __init__(self, job: Job, members: range) -> None:
        self.job, self.members = job, members
        recipe = job.recipe
        self.live = {name: each.to(job.device).requires_grad_() for name, each in initial(job, members).items()}
        self.average = {
            name: each.detach().clone() if recipe.averaging else each.data for name, each in self.live.items()
        }
        self.best = {name: each.detach().clone() for name, each in self.live.items()}
        self.best_loss = torch.full((len(members),), math.inf, device=job.device)
        self.best_epoch = torch.zeros(len(members), dtype=torch.int64, device=job.device)
        self.epochs = torch.zeros((), dtype=torch.int64)
        self.optimiser = torch.optim.Adam([{"params": [each]} for each in self.live.values()], fused=True)
        self.penalty = EmbeddingPenalty(job.cohort.examples.tokens, recipe, job.device)

        # Early stopping looks at a fold of the training patients, which leaves the tuning split untouched.
        folds = min(recipe.folds, int(job.cohort.patient.max()) + 1)
        fold, own_fold = job.cohort.folds(folds, job.seed), recipe.vary == "fold" and not recipe.teacher_trees
        self.held = [fold == (member % folds if own_fold else 0) for member in members]
        self.stays = round(len(fold) * (1 - 1 / folds))
        usable = float((job.cohort.slots >= 0).mean())
        self.steps = max(recipe.min_steps, round(self.stays * usable / recipe.batch_size))
        self.validated = math.ceil(VALIDATION_ROUNDS * len(fold) * usable / folds)

    @cached_property
    def lessons(self) -> Lessons:
        job = self.job
        if not job.recipe.teacher_trees:
            return RealLessons(job.cohort, self.held, job.classes, job.recipe.code_dropout, job.device)
        fits = [partial(self._teacher, *each) for each in zip(self.members, self._own(_TEACHER), strict=True)]
        return TaughtLessons(job.cohort, side_by_side(job.cohort, fits), self.held[0], job.device)

    def _teacher(self, member: int, generator: np.random.Generator) -> Teacher:
        job, recipe = self.job, self.job.recipe
        if job.rehearsing:
            seen = job.cohort.folds(recipe.rehearsals, job.seed) != member
        elif recipe.vary == "seed":
            seen = np.ones(len(job.cohort.slots), dtype=bool)
        else:
            return bootstrapped(job.cohort, recipe.teacher_trees, generator)
        return Teacher(job.cohort, seen.astype(float), recipe.teacher_trees, generator)

    @cached_property
    def fitted(self) -> Parameters:
        """Once it is done."""
        return self.lessons.finish(self.best)

    @property
    def improving(self) -> Tensor:
        return int(self.epochs) - self.best_epoch < self.job.recipe.patience

    @property
    def done(self) -> bool:
        return int(self.epochs) >= self.job.recipe.epochs or not self.improving.any()

    def report(self) -> Epoch:
        return Epoch(self.members, int(self.epochs), float(self.best_loss.mean()), self.done)

    def run_epoch(self) -> None:
        epoch = int(self.epochs)
        own = self._own(_EPOCH, epoch)
        lessons = self.lessons.training(self.steps, self.job.recipe.batch_size, self._shared(_EPOCH, epoch), own)
        for step, lesson in enumerate(lessons, start=epoch * self.steps + 1):
            self._step(step, lesson, own)
        loss = self._validation_loss()
        # A member that has stopped stays stopped, so its result does not depend on the others in its stack.
        better = (loss < self.best_loss) & self.improving
        self.epochs += 1
        self.best_loss[better], self.best_epoch[better] = loss[better], epoch + 1
        for name, each in self.average.items():
            self.best[name][better] = each[better]

    def _step(self, step: int, lesson: Lesson, generators: Generators) -> None:
        recipe = self.job.recipe
        with mixed_precision(self.job.device):
            output = lesson.log_probabilities(sample(self.live, generators))
        ramp = min(1.0, step / recipe.annealing_steps)
        loss = -(lesson.targets * output).sum(dim=-1).mean(dim=1) + self.penalty(self.live)
        loss = loss + prior_loss(self.live, recipe) * (recipe.kl_weight * ramp / self.stays)
        gradients = torch.autograd.grad(loss.sum(), list(self.live.values()), materialize_grads=True)
        norm = torch.stack([torch.linalg.vector_norm(each, dim=(1, 2)) for each in gradients]).square().sum(0).sqrt()
        clip = (recipe.clip_norm / norm).clamp(max=1)[:, None, None]
        for (name, each), gradient, group in zip(
            self.live.items(), gradients, self.optimiser.param_groups, strict=True
        ):
            each.grad, group["lr"] = (gradient * clip).contiguous(), self._rate(name, step)
        self.optimiser.step()
        if recipe.averaging:
            # A running average of the weights, corrected for its start as Adam corrects its moments.
            share = (1 - recipe.averaging) / (1 - recipe.averaging**step)
            for name, each in self.live.items():
                self.average[name].lerp_(each.detach(), share)

    def _rate(self, name: str, step: int) -> float:
        recipe = self.job.recipe
        rate = recipe.learning_rate * (1 if name.startswith("embeddings") else recipe.layer_rate_factor)
        if name.endswith(LOG_SCALE):
            rate = recipe.scale_learning_rate or recipe.learning_rate
        left = 1 - (step - 1) / (recipe.epochs * self.steps)
        return rate * min(step / WARM_UP_STEPS, left) if recipe.decay else rate

    def _validation_loss(self) -> Float[Tensor, " members"]:
        """The same cuts and draws every epoch, so that only the weights move the loss."""
        own = self._own(_VALIDATION)
        lessons = self.lessons.validation(self.validated, SCORED_TOGETHER, self._shared(_VALIDATION), own)
        bayesian = any(name.endswith(LOG_SCALE) for name in self.average)
        draws = [sample(self.average, own) for _ in range(VALIDATION_DRAWS if bayesian else 1)]
        losses = []
        for lesson in lessons:
            drawn = torch.stack([lesson.log_probabilities(weights) for weights in draws])
            losses.append((lesson.targets * (math.log(len(draws)) - drawn.logsumexp(dim=0))).sum(dim=-1))
        return torch.cat(losses, dim=1).mean(dim=1)

    def _own(self, *stream: int) -> list[np.random.Generator]:
        return [np.random.default_rng((self.job.seed, member, *stream)) for member in self.members]

    def _shared(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng((self.job.seed, 0, _SHARED, *stream))

    def state(self) -> dict[str, Tensor]:
        """What `restore` needs. Once the stack is done that holds its result, so no teacher is fitted again."""
        if self.done:
            return self._progress() | self._weights() | {f"fitted/{name}": each for name, each in self.fitted.items()}
        moments = {
            f"adam/{index}/{name}": each
            for index, own in self.optimiser.state_dict()["state"].items()
            for name, each in own.items()
        }
        return self._progress() | self._weights() | moments

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, each in (self._progress() | self._weights()).items():
            each.copy_(saved[name])
        if self.done:
            self.fitted = {name: saved[f"fitted/{name}"].to(self.job.device) for name in self.live}
            return
        moments = {
            index: {name: saved[f"adam/{index}/{name}"].clone() for name in ("step", "exp_avg", "exp_avg_sq")}
            for index in range(len(self.live))
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})

    def _progress(self) -> dict[str, Tensor]:
        return {"best_loss": self.best_loss, "best_epoch": self.best_epoch, "epochs": self.epochs}

    def _weights(self) -> dict[str, Tensor]:
        kinds = {"best": self.best, "live": self.live, "average": self.average}
        return {f"{kind}/{name}": each.data for kind, own in kinds.items() for name, each in own.items()}
