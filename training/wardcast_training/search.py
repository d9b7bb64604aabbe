"""Searching Table 5 of Dusenberry et al. 2020 for a recipe, inside the training split."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from optuna.trial import TrialState

from wardcast import __version__
from wardcast.errors import WardcastError
from wardcast.names import Method
from wardcast_training.dataset import Dataset
from wardcast_training.examples import Cohort
from wardcast_training.fitting import fit
from wardcast_training.job import Job
from wardcast_training.networks.network import logits
from wardcast_training.networks.parameters import Parameters, sample
from wardcast_training.progress import say
from wardcast_training.recipe import BAYESIAN_LAYERS, Recipe
from wardcast_training.stack import VALIDATION_BATCH, Epoch
from wardcast_training.training import Plan, prepare_job

BATCH_SIZES = (32, 64, 128, 256, 512)
WIDTHS = {
    "embedding_width": (16, 32, 64, 100, 128, 256, 512),
    "lstm_width": (16, 32, 64, 128, 256, 512, 1024),
    "hidden_width": (0, 16, 32, 64, 128, 256, 512),
}
CPU_WIDTH = 64
# One of this many folds of the training patients judges the trials.
JUDGING_FOLDS = 5
JUDGING_DRAWS = 16
FEWEST_PATIENTS = 2 * JUDGING_FOLDS
TRIALS_BEFORE_PRUNING = 3
EPOCHS_BEFORE_PRUNING = 2
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Bounds:
    width: int = 1024
    layers: int = 3


@dataclass(frozen=True)
class Found:
    recipe: Recipe
    trial: int
    loss: float
    # None if the base recipe diverged.
    base_loss: float | None


def study_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.study")


def search(dataset: Dataset, plan: Plan, bounds: Bounds, trials: int, out: Path) -> Found:
    """Goes on until the study beside `out` has `trials` trials. The first is the plan's own recipe, within bounds."""
    if out.is_dir() or (out.exists() and not study_path(out).exists()):
        raise WardcastError(f"{out} exists and has no study beside it, so it is left alone. Choose another --out.")
    settings = {
        "release": __version__,
        "data set": dataset.fingerprint,
        "--task": plan.task,
        "--method": plan.method,
        "--recipe": plan.recipe.model_dump_json(),
        "--seed": plan.seed,
        "--max-width": bounds.width,
        "--max-layers": bounds.layers,
    }
    # The data is checked first, so that a run that cannot start leaves no study behind to be refused later.
    prepared = None if study_path(out).exists() else _prepare(dataset, plan)
    with _open_study(out, settings) as study:
        if done := len(study.get_trials(states=_FINISHED)):
            say(f"Resuming from {study_path(out)}, which has {done} trials")
        for number in range(done, trials):
            prepared = prepared or _prepare(dataset, plan)
            # A sampler for each trial, so that a search that was stopped goes on as if it had not been.
            seed = int(np.random.SeedSequence((plan.seed, number)).generate_state(1)[0])
            study.sampler = optuna.samplers.TPESampler(seed=seed)
            trial = study.ask()
            recipe = suggest(trial, plan.recipe, plan.method, bounds) if number else bounded(plan.recipe, bounds)
            trial.set_user_attr("recipe", recipe.model_dump(mode="json"))
            job, judges = prepared
            say(f"Trial {number + 1} of {trials}: {_run(study, trial, replace(job, recipe=recipe), judges)}")
            if found := _best(study):
                write_recipe(found.recipe, out)
        if not (found := _best(study)):
            raise WardcastError("Every trial diverged. Run more --trials, or lower the base recipe's learning_rate.")
    write_recipe(found.recipe, out)
    return found


def suggest(trial: optuna.trial.BaseTrial, base: Recipe, method: Method, bounds: Bounds) -> Recipe:
    """Table 5, without the parameters that this method and recipe would ignore."""
    fields: dict[str, Any] = {
        "batch_size": trial.suggest_categorical("batch_size", BATCH_SIZES),
        "learning_rate": trial.suggest_float("learning_rate", 1e-5, 0.1, log=True),
        "embedding_multiplier": trial.suggest_float("embedding_multiplier", 0.5, 1.5),
        "lstm_layers": trial.suggest_int("lstm_layers", 1, bounds.layers),
    }
    for name, widths in WIDTHS.items():
        fields[name] = trial.suggest_categorical(name, [each for each in widths if each <= bounds.width])
    bayesian = set(BAYESIAN_LAYERS[method])
    prior_in_loss = base.kl_weight and (base.prior_on_fixed_weights or (bayesian and base.posterior == "variational"))
    if prior_in_loss:
        fields["annealing_steps"] = trial.suggest_int("annealing_steps", 1, 10**6, log=True)
    if prior_in_loss or (bayesian and base.posterior == "curvature"):
        fields["prior_scale"] = trial.suggest_float("prior_scale", 0.135, 1.0, log=True)
    if bayesian - {"embeddings"}:
        fields["bias_uncertainty"] = trial.suggest_categorical("bias_uncertainty", (False, True))
    return Recipe.model_validate(dict(base) | fields)


def bounded(recipe: Recipe, bounds: Bounds) -> Recipe:
    sizes = {name: min(getattr(recipe, name), bounds.width) for name in WIDTHS}
    return recipe.model_copy(update=sizes | {"lstm_layers": min(recipe.lstm_layers, bounds.layers)})


def set_aside(cohort: Cohort, seed: int) -> tuple[Cohort, Cohort]:
    """The patients to fit on, and those who judge: no network, teacher or early stopping sees their outcomes."""
    judging = cohort.folds(JUDGING_FOLDS, seed) == 0
    return cohort.part(~judging), cohort.part(judging)


@torch.no_grad()
def judge(weights: Parameters, judges: Cohort, job: Job) -> float:
    """The NLL of real outcomes under the mean of the posterior's draws, over all of the judges' cuts.

    The loss that `fit` reports would not do. With a teacher it is against the teacher's labels, and under a curvature
    posterior it is taken before there is a posterior.
    """
    generators = [np.random.default_rng(job.seed)]
    chosen = judges.slots[judges.slots >= 0]
    draws = 1 if job.method == "ensemble" else JUDGING_DRAWS
    drawn = [sample(weights, generators) for _ in range(draws)]
    total = 0.0
    for some in np.split(chosen, range(VALIDATION_BATCH, len(chosen), VALIDATION_BATCH)):
        batch = judges.examples.batch(some[None], job.device)
        mean = torch.cat([logits(each, batch).log_softmax(dim=-1) for each in drawn]).logsumexp(dim=0) - math.log(draws)
        total -= float(mean.cpu().numpy()[np.arange(len(some)), judges.examples.labels[some]].sum())
    return total / len(chosen)


def write_recipe(recipe: Recipe, out: Path) -> None:
    """Every field is written, so the file means the same if the defaults change. TOML if it is so named, else JSON."""
    fields = recipe.model_dump(mode="json")
    text = json.dumps(fields, indent=1) + "\n"
    if out.suffix.lower() == ".toml":
        # TOML has no null. Without a rate of their own, the scales learn at the weights'.
        fields["scale_learning_rate"] = recipe.scale_learning_rate or recipe.learning_rate
        text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in fields.items() if value is not None)
    draft = out.with_name(f".{out.name}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(out)


def _prepare(dataset: Dataset, plan: Plan) -> tuple[Job, Cohort]:
    job = prepare_job(dataset, plan)
    if job.cohort.patient.max() + 1 < FEWEST_PATIENTS:
        raise WardcastError(f"A search needs at least {FEWEST_PATIENTS} usable training patients. Prepare more data.")
    fitted, judges = set_aside(job.cohort, plan.seed)
    return replace(job, cohort=fitted), judges


def _run(study: optuna.Study, trial: optuna.Trial, job: Job, judges: Cohort) -> str:
    """All trials share a teacher and the stays that stop them early, so their losses by epoch can be compared."""

    def report(epoch: Epoch) -> None:
        trial.report(epoch.best_loss, epoch.number)
        if not epoch.last and trial.should_prune():
            raise optuna.TrialPruned(f"pruned at epoch {epoch.number}")
        if epoch.last and not math.isfinite(epoch.best_loss):
            raise optuna.TrialPruned("diverged")

    if job.recipe.member_epochs:
        # The network that the members would start from speaks for them all. One member is noisier than it.
        job = replace(job, recipe=job.recipe.model_copy(update={"member_epochs": 0, "vary": "seed"}))
    try:
        loss = judge(fit(job, 1, None, report), judges, job)
        if not math.isfinite(loss):
            raise optuna.TrialPruned("diverged")
    except optuna.TrialPruned as reason:
        study.tell(trial, state=TrialState.PRUNED)
        return str(reason)
    study.tell(trial, loss)
    return f"NLL {loss:.4f}"


def _best(study: optuna.Study) -> Found | None:
    finished = study.get_trials(states=_FINISHED)
    losses = {
        at: each.value
        for at, each in enumerate(finished)
        if each.state == TrialState.COMPLETE and each.value is not None
    }
    if not losses:
        return None
    best = min(losses, key=losses.__getitem__)
    return Found(Recipe.model_validate(finished[best].user_attrs["recipe"]), best + 1, losses[best], losses.get(0))


@contextmanager
def _open_study(out: Path, settings: dict[str, Any]) -> Iterator[optuna.Study]:
    path = study_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    afresh = f"Choose another --out, or delete {path.name} and {out.name} to start afresh."
    try:
        connection = sqlite3.connect(path, timeout=0)
    except sqlite3.Error:
        raise WardcastError(f"The study {path} cannot be opened. {afresh}") from None
    with closing(connection):
        try:
            # The lock is kept until the connection closes, so a trial that is found running is a dead one.
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: connection})
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise WardcastError(f"Another search is using {path}. Wait for it, or choose another --out.") from None
            raise WardcastError(f"The study {path} is damaged. {afresh}") from None
        pruner = optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING, EPOCHS_BEFORE_PRUNING)
        study = optuna.create_study(storage=storage, pruner=pruner, study_name="recipe", load_if_exists=True)
        earlier = study.user_attrs.get("settings", settings)
        if changed := [name for name, value in settings.items() if earlier.get(name) != value]:
            raise WardcastError(f"The study {path} was made with another {' and '.join(changed)}. {afresh}")
        study.set_user_attr("settings", settings)
        for stopped in study.get_trials(states=(TrialState.RUNNING,)):
            study.tell(stopped.number, state=TrialState.FAIL)
        yield study
