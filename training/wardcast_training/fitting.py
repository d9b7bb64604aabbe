"""A job's weights: an ensemble's members, stack by stack, or one network and its posterior."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from wardcast.errors import WardcastError
from wardcast_training.checkpoints import load_checkpoint, save_checkpoint
from wardcast_training.curvature import with_scales
from wardcast_training.distilling import spread
from wardcast_training.distilling.student import CONTEXT
from wardcast_training.distilling.teacher import bootstrapped
from wardcast_training.job import Job
from wardcast_training.networks.parameters import LOG_SCALE, Parameters, is_bayesian
from wardcast_training.recipe import MEMBERS_TREES
from wardcast_training.stack import SPREAD, Epoch, Stack, initial

# Members are stacked up to this many, and this many weights in all. Beyond that the processor's cache is the limit.
STACKED_MEMBERS = 10
STACKED_WEIGHTS = 2_000_000
SMALLEST_SCALE = 1e-4


def fit(job: Job, members: int, checkpoints: Path | None, on_epoch: Callable[[Epoch], None]) -> Parameters:
    """Each member's weights from its best epoch. With the same `checkpoints` folder, a stopped fit goes on."""
    if job.method != "ensemble" and job.recipe.posterior == "curvature":
        return _with_posterior(_fit_centre(job, checkpoints, on_epoch).fitted, job)
    if job.recipe.member_epochs:
        start = _fit_centre(job, checkpoints, lambda epoch: on_epoch(replace(epoch, members=range(0), last=False))).best
        job = replace(job, recipe=job.recipe.shortened(job.recipe.member_epochs), start=start)
    fitted = [fit_stack(job, each, checkpoints, on_epoch).fitted for each in stacks(job, members)]
    return {name: torch.cat([each[name] for each in fitted]) for name in fitted[0]}


def _fit_centre(job: Job, checkpoints: Path | None, on_epoch: Callable[[Epoch], None]) -> Stack:
    """One plain network, on all patients alike."""
    centre = replace(job, method="ensemble", recipe=job.recipe.model_copy(update={"vary": "seed"}))
    return fit_stack(centre, range(1), checkpoints and checkpoints / "centre", on_epoch)


def stacks(job: Job, members: int) -> list[range]:
    size = sum(each.numel() for each in initial(job, range(1)).values())
    together = max(1, min(STACKED_MEMBERS, STACKED_WEIGHTS // size))
    return [range(first, min(first + together, members)) for first in range(0, members, together)]


def fit_stack(job: Job, members: range, checkpoints: Path | None, on_epoch: Callable[[Epoch], None]) -> Stack:
    path = checkpoints and checkpoints / f"members-{members.start}-{members.stop}.safetensors"
    stack = Stack(job, members)
    if path and path.exists():
        stack.restore(load_checkpoint(path))
        on_epoch(stack.report())
    while not stack.done:
        stack.run_epoch()
        if path:
            save_checkpoint(stack.state(), path)
        on_epoch(stack.report())
    if not stack.best_loss.isfinite().all():
        raise WardcastError("Training diverged: the loss is not a number. Lower the recipe's learning_rate.")
    return stack


def _with_posterior(weights: Parameters, job: Job) -> Parameters:
    names = [name for name in weights if is_bayesian(name, job.method, job.recipe)]
    posterior = with_scales(weights, names, job.cohort, job.recipe, job.seed)
    if job.recipe.teacher_trees and CONTEXT in names:
        # A stream of their own: these teachers are not those of an ensemble with the same seed.
        generator = np.random.default_rng((job.seed, 0, SPREAD))
        trees = min(job.recipe.teacher_trees, MEMBERS_TREES)
        teachers = [bootstrapped(job.material, trees, generator) for _ in range(spread.TEACHERS)]
        scales = np.maximum(spread.fit_scales(job.material, teachers, generator), SMALLEST_SCALE)
        posterior[CONTEXT + LOG_SCALE][0, :, -1] = torch.from_numpy(np.log(scales))
    return posterior
