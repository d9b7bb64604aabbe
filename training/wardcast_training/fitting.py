"""Fitting members, several at once on stacked weights, each with its own seed, data order and early stopping."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from jaxtyping import Float
from safetensors import SafetensorError
from torch import Tensor

from wardcast.encoding import Encoder
from wardcast.errors import DeviceError, WardcastError
from wardcast.names import Device, Method
from wardcast_training.examples import Cohort
from wardcast_training.networks.network import logits
from wardcast_training.networks.parameters import (
    LOG_SCALE,
    EmbeddingPenalty,
    Parameters,
    initial_parameters,
    prior_loss,
    sample,
)
from wardcast_training.recipe import Recipe

# Members are stacked up to this many, and this many weights in all. Beyond that the processor's cache is the limit.
STACKED_MEMBERS = 5
STACKED_WEIGHTS = 2_000_000
VALIDATION_BATCH = 256
VALIDATION_DRAWS = 8
VALIDATION_ROUNDS = 3
# Streams of one member's randomness. Each epoch has its own, so a checkpoint needs no generator's state.
_START, _VALIDATION, _EPOCH = range(3)


@dataclass(frozen=True)
class Job:
    cohort: Cohort
    encoder: Encoder
    recipe: Recipe
    method: Method
    classes: int
    seed: int
    device: torch.device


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
        self.steps = max(1, round(self.stays * usable / recipe.batch_size))
        self.validated = math.ceil(VALIDATION_ROUNDS * len(fold) * usable / folds)

    @property
    def improving(self) -> Tensor:
        return int(self.epochs) - self.best_epoch < self.job.recipe.patience

    @property
    def done(self) -> bool:
        return int(self.epochs) >= self.job.recipe.epochs or not self.improving.any()

    def report(self) -> Epoch:
        return Epoch(self.members, int(self.epochs), float(self.best_loss.mean()), self.done)

    def run_epoch(self) -> None:
        job, recipe, epoch = self.job, self.job.recipe, int(self.epochs)
        generators = self._generators(_EPOCH, epoch)
        picks = [job.cohort.pick(~held, each) for held, each in zip(self.held, generators, strict=True)]
        order = np.stack([np.resize(each, (self.steps, recipe.batch_size)) for each in picks], axis=1)
        for step, chosen in enumerate(order, start=epoch * self.steps + 1):
            self._step(step, chosen, generators)
        loss = self._validation_loss()
        # A member that has stopped stays stopped, so its result does not depend on the others in its stack.
        better = (loss < self.best_loss) & self.improving
        self.epochs += 1
        self.best_loss[better], self.best_epoch[better] = loss[better], epoch + 1
        for name, each in self.average.items():
            self.best[name][better] = each[better]

    def _step(self, step: int, chosen: np.ndarray, generators: list[np.random.Generator]) -> None:
        job, recipe, examples = self.job, self.job.recipe, self.job.cohort.examples
        factors = None
        if recipe.code_dropout:
            lots = np.stack([each.random((chosen.shape[1], examples.sources), np.float32) for each in generators])
            factors = (lots >= recipe.code_dropout) / np.float32(1 - recipe.code_dropout)
            factors[..., 0] = 1
        output = logits(sample(self.live, generators), examples.batch(chosen, job.device, factors))
        ramp = min(1.0, step / recipe.annealing_steps)
        loss = -self._log_likelihood(output, chosen).mean(dim=1) + self.penalty(self.live)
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
        picks = [
            np.resize(
                np.concatenate([self.job.cohort.pick(held, each) for _ in range(VALIDATION_ROUNDS)]), self.validated
            )
            for held, each in zip(self.held, generators, strict=True)
        ]
        bayesian = any(name.endswith(LOG_SCALE) for name in self.average)
        draws = [sample(self.average, generators) for _ in range(VALIDATION_DRAWS if bayesian else 1)]
        losses = []
        for chosen in _chunks(np.stack(picks)):
            batch = self.job.cohort.examples.batch(chosen, self.job.device)
            drawn = torch.stack([self._log_likelihood(logits(weights, batch), chosen) for weights in draws])
            losses.append(math.log(len(draws)) - drawn.logsumexp(dim=0))
        return torch.cat(losses, dim=1).mean(dim=1)

    def _log_likelihood(self, output: Tensor, chosen: np.ndarray) -> Float[Tensor, "members batch"]:
        labels = torch.from_numpy(self.job.cohort.examples.labels[chosen]).to(output.device)
        return output.log_softmax(dim=-1).gather(-1, labels[..., None])[..., 0]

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


def _chunks(chosen: np.ndarray) -> Iterator[np.ndarray]:
    for first in range(0, chosen.shape[1], VALIDATION_BATCH):
        yield chosen[:, first : first + VALIDATION_BATCH]
