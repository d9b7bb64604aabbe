"""From a data set to a bundle."""

import hashlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wardcast import __version__
from wardcast.bundle import MANIFEST, Bundle
from wardcast.decisions import RECALL_GRID
from wardcast.encoding import Encoder
from wardcast.errors import WardcastError
from wardcast.folders import refuse_foreign
from wardcast.manifest import Manifest, Population, TrainingData
from wardcast.names import Device, Method, Task
from wardcast.runtime import granted_cores
from wardcast.scoring import Model
from wardcast.settings import MAX_DRAWS
from wardcast.terminology import icu_terminology
from wardcast_training.calibration import calibrated
from wardcast_training.dataset import Card, Dataset, Stay
from wardcast_training.examples import cut_stays
from wardcast_training.fitting import Epoch, Job, fit, torch_device
from wardcast_training.lexicon import learn_vocabulary
from wardcast_training.networks.graph import build_graph
from wardcast_training.networks.parameters import Parameters, stored
from wardcast_training.offline import labelled
from wardcast_training.progress import bars, say, track
from wardcast_training.recipe import Recipe
from wardcast_training.tuning import calibration, tune

DEFAULT_ENSEMBLE = 20
ENOUGH_DEATHS = 100
MORTALITY_CLASSES = {"survived": "Survived", "died": "Died"}


@dataclass(frozen=True)
class Plan:
    task: Task
    method: Method
    recipe: Recipe
    seed: int = 0
    # An ensemble's size, or how many of a Bayesian model's draws get thresholds.
    members: int | None = None
    device: Device = "auto"
    research_only: bool = True


def train(dataset: Dataset, plan: Plan, out: Path) -> Bundle:
    """Checkpoints lie beside `out` until the bundle is written; the same command goes on from them."""
    refuse_foreign(out, MANIFEST, "bundle")
    classes = classes_of(dataset.card, plan.task)
    if plan.task != "mortality" and (plan.recipe.teacher_trees or plan.recipe.calibrate):
        raise WardcastError("teacher_trees and calibrate are for mortality alone. Remove them from the recipe.")
    tuning = list(labelled(dataset.stays("tuning"), plan.task, classes))
    deaths = sum(label for _, label in tuning) if plan.task == "mortality" else None
    if not tuning or deaths == 0:
        raise WardcastError(
            f"The tuning split has no {'death' if tuning else 'labelled encounter'}. Prepare more data."
        )
    if deaths is not None and deaths < ENOUGH_DEATHS:
        say(f"Warning: thresholds will rest on {deaths} deaths. Below {ENOUGH_DEATHS}, recall is far from its target.")

    job = prepare_job(dataset, plan)
    members = plan.members or (DEFAULT_ENSEMBLE if plan.method == "ensemble" else MAX_DRAWS)
    run = f"{__version__} {dataset.fingerprint} {plan.task} {plan.method} {plan.seed} {plan.recipe.model_dump_json()}"
    checkpoints = out.resolve().with_name(f".{out.resolve().name}.checkpoints")
    own = checkpoints / hashlib.sha256(run.encode()).hexdigest()[:12]
    if own.exists():
        say(f"Resuming from {own}")
    weights = stored(_fit_with_bars(job, members if plan.method == "ensemble" else 1, own))

    card, fitted = dataset.card, job.cohort.examples.labels[job.cohort.slots.max(axis=1)]
    manifest = Manifest(
        task=plan.task,
        method=plan.method,
        members=members,
        seed=plan.seed,
        research_only=plan.research_only,
        clock=card.clock,
        label=card.labels[plan.task],
        population=population_of(dataset),
        classes=classes,
        code_set=card.code_set if plan.task == "ccs" else None,
        recipe=plan.recipe.model_dump(mode="json"),
        data=TrainingData(
            name=card.name,
            fingerprint=dataset.fingerprint,
            credit=card.credit,
            limits=card.limits,
            fitted_encounters=len(fitted),
            tuning_encounters=len(tuning),
            tuning_deaths=deaths,
            prevalence=None if deaths is None else round(float(fitted.mean()), 4),
        ),
    )
    parts = (job.encoder.vocabulary, job.encoder.terminology, build_graph(weights))

    def served(weights: dict[str, np.ndarray]) -> Model:
        """Thresholds come from the rounded weights and the graph that will be served, not from PyTorch."""
        return Model(out.name, Bundle.pack(manifest, *parts, weights, None), "cpu", granted_cores())

    if plan.recipe.calibrate:
        weights = calibrated(weights, *calibration(served(weights), tuning))
    tuned = tune(served(weights), tuning)
    if plan.task == "mortality" and tuned.thresholds is None:
        raise WardcastError("No patient who died in the tuning split has enough data for a score. Prepare more data.")
    grid = {"threshold_hours": tuned.hours, "threshold_recalls": RECALL_GRID if tuned.hours else ()}
    complete = manifest.model_copy(update={**grid, "reference": tuned.reference})
    bundle = Bundle.pack(complete, *parts, weights, tuned.thresholds)
    bundle.write(out)
    shutil.rmtree(checkpoints)
    return bundle


def classes_of(card: Card, task: Task) -> dict[str, str]:
    classes = MORTALITY_CLASSES if task == "mortality" else card.classes
    if task not in card.labels or not classes:
        raise WardcastError(f"This data set has no {task} labels. Its tasks: {', '.join(card.labels) or 'none'}.")
    return classes


def population_of(dataset: Dataset) -> Population:
    youngest = dataset.encounters.filter(split="train")["age"].floor().min()
    return Population.model_validate({"description": dataset.card.population, "min_age": youngest})


def prepare_job(dataset: Dataset, plan: Plan) -> Job:
    """Learn the vocabulary and encode the training examples."""
    device, classes = torch_device(plan.device), classes_of(dataset.card, plan.task)

    def stays(description: str) -> Iterator[tuple[Stay, int]]:
        return labelled(track(dataset.stays("train"), description, dataset.count("train")), plan.task, classes)

    terminology = icu_terminology()
    vocabulary = learn_vocabulary(
        lambda: (stay for stay, _ in stays("Learning the vocabulary")), dataset.card, plan.recipe, terminology
    )
    encoder = Encoder(vocabulary, terminology)
    cohort = cut_stays(stays("Encoding"), encoder, population_of(dataset), plan.recipe.cuts, plan.seed)
    return Job(cohort, encoder, plan.recipe, plan.method, len(classes), plan.seed, device)


def _fit_with_bars(job: Job, members: int, checkpoints: Path) -> Parameters:
    with bars() as progress:
        task = progress.add_task(f"Fitting on {job.device}", total=members)

        def show(epoch: Epoch) -> None:
            status = f"epoch {epoch.number}, best validation loss {epoch.best_loss:.4f}"
            done = epoch.members.stop if epoch.last else epoch.members.start
            progress.update(task, completed=done, description=f"Fitting on {job.device}: {status}")
            if epoch.last:
                progress.console.print(f"Fitted {done} of {members}: {status}")

        return fit(job, members, checkpoints, show)
