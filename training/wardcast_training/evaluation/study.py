"""From a data set and bundles to every number of the report."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from wardcast import __version__
from wardcast.errors import WardcastError
from wardcast.scoring import Model
from wardcast_training.dataset import Dataset, Split, Stay
from wardcast_training.evaluation.accuracy import Resampling, measure_hour
from wardcast_training.evaluation.agreement import Agreement, measure_agreement
from wardcast_training.evaluation.baselines import against_baselines, logistic_risks, site_scores
from wardcast_training.evaluation.calibration import calibrate, net_benefit
from wardcast_training.evaluation.caveats import evidence_caveats, provenance_caveats
from wardcast_training.evaluation.groups import describe_groups, scored_rows
from wardcast_training.evaluation.inputs import Inputs, read_inputs
from wardcast_training.evaluation.predictions import Predictions, predict_all
from wardcast_training.evaluation.replay import Replay, draw_sample, hourly_states, summarise_replay
from wardcast_training.evaluation.results import BundleResults, Cohort, Evaluated, Evaluation, Results, hour_key
from wardcast_training.evaluation.tokens import describe_table, token_entropies
from wardcast_training.progress import say, track

DEFAULT_HOURS = (6.0, 12.0, 24.0)


@dataclass(frozen=True)
class Protocol:
    split: Split = "held_out"
    # Without any: DEFAULT_HOURS, the data set's prediction hour and the end of its window.
    hours: tuple[float, ...] = ()
    # Zero skips the replay.
    replay_encounters: int = 400
    logistic: bool = True
    resampling: Resampling = field(default_factory=Resampling)


def evaluate(dataset: Dataset, models: Mapping[str, Model], protocol: Protocol) -> Evaluation:
    return _Study(dataset, models, protocol).run()


class _Study:
    def __init__(self, dataset: Dataset, models: Mapping[str, Model], protocol: Protocol) -> None:
        _check(dataset, models, protocol)
        self._dataset, self._models, self._protocol = dataset, models, protocol
        card = dataset.card
        usual = (*(hour for hour in DEFAULT_HOURS if hour < card.window_hours), card.prediction_hour, card.window_hours)
        self._hours = sorted(set(protocol.hours or usual))
        self._headline = card.prediction_hour if card.prediction_hour in self._hours else self._hours[-1]
        self._encounters = dataset.encounters.filter(split=protocol.split)

    def run(self) -> Evaluation:
        dataset, split, hour = self._dataset, self._protocol.split, self._headline
        made = predict_all(self._models, self._stays(split, "Scoring"), self._hours)
        on_tuning = {}
        if split == "held_out" and dataset.count("tuning"):
            on_tuning = predict_all(self._models, self._stays("tuning", "Scoring the tuning split"), [hour])
        bundles = [
            Evaluated(name, model.bundle, self._measure(name, made[name], on_tuning.get(name, {})), made[name], hour)
            for name, model in self._models.items()
        ]
        results = Results(
            wardcast_version=__version__,
            dataset=Cohort(
                name=dataset.card.name,
                fingerprint=dataset.fingerprint,
                split=split,
                patients=self._encounters["subject_id"].n_unique(),
                encounters=len(self._encounters),
            ),
            headline_hour=hour,
            bootstraps=self._protocol.resampling.rounds,
            seed=self._protocol.resampling.seed,
            bundles={each.name: each.results for each in bundles},
            agreement=_agreement([each for each in bundles if each.results.task == "mortality"]),
        )
        return Evaluation(dataset.card, self._encounters, results, bundles)

    def _measure(
        self, name: str, made: Mapping[float, Predictions], on_tuning: Mapping[float, Predictions]
    ) -> BundleResults:
        model, resampling, inputs = self._models[name], self._protocol.resampling, self._inputs[name]
        manifest, everyone = model.manifest, self._dataset.encounters
        mortality = manifest.task == "mortality"
        say(f"Measuring {name}")
        hours = {hour_key(hour): measure_hour(each, manifest, everyone, resampling) for hour, each in made.items()}
        tuning, known = on_tuning.get(self._headline), made[self._headline].with_outcome()
        patients = scored_rows(known, self._encounters)["subject_id"].n_unique()
        return BundleResults(
            version=model.bundle.version,
            task=manifest.task,
            method=manifest.method,
            samples=model.default_samples,
            policy=manifest.default_policy if mortality else None,
            warnings=[
                *provenance_caveats(manifest, self._dataset, self._protocol.split),
                *evidence_caveats(model.bundle, hours[hour_key(self._headline)], inputs, patients),
            ],
            hours=hours,
            inputs=inputs,
            tuning=None if tuning is None else measure_hour(tuning, manifest, everyone, resampling),
            embeddings={table: describe_table(tokens) for table, tokens in token_entropies(model.bundle).items()},
            replay=self._replay(name) if mortality else None,
            **(self._of_mortality(known) if mortality else {}),
        )

    def _of_mortality(self, known: Predictions) -> dict[str, Any]:
        if not len(known):
            return {}
        resampling, risk, died = self._protocol.resampling, known.mean[:, 1], known.died
        return {
            "calibration": calibrate(risk, died, resampling),
            "net_benefit": net_benefit(risk, died),
            "baselines": against_baselines(known, self._logistic, site_scores(self._encounters), resampling),
            "subgroups": describe_groups(known, self._encounters, resampling),
        }

    def _replay(self, name: str) -> Replay | None:
        model, resampling = self._models[name], self._protocol.resampling
        sample = draw_sample(self._encounters, self._protocol.replay_encounters, resampling.seed)
        last = math.floor(min(self._dataset.card.window_hours, model.bundle.vocabulary.window_hours))
        if not sample.encounter_ids or not last:
            return None
        wanted = set(sample.encounter_ids)
        stays = {
            stay.encounter_id: stay for stay in self._dataset.stays(self._protocol.split) if stay.encounter_id in wanted
        }
        hours = track(range(1, last + 1), f"Replaying {name} by the hour", last)
        states = hourly_states(model, [stays[each] for each in sample.encounter_ids], hours)
        return summarise_replay(states, sample, resampling)

    @cached_property
    def _inputs(self) -> dict[str, Inputs]:
        """Bundles that were trained on one data set read it alike, and share a pass over it."""
        found: dict[str, Inputs] = {}
        for name, model in self._models.items():
            twin = next((other for other in found if _read_alike(self._models[other], model)), None)
            stays = self._stays(self._protocol.split, "Checking inputs")
            found[name] = read_inputs(model.encoder, stays, self._headline) if twin is None else found[twin]
        return found

    @cached_property
    def _logistic(self) -> dict[str, float] | None:
        """It reads what the mortality bundle that uses most of this data set reads."""
        if not self._protocol.logistic or self._protocol.split == "train":
            return None
        candidates = (name for name, model in self._models.items() if model.manifest.task == "mortality")
        encoder = self._models[max(candidates, key=lambda name: self._inputs[name].used)].encoder
        training = self._stays("train", "Fitting the logistic baseline")
        return logistic_risks(encoder, training, self._dataset.stays(self._protocol.split), self._headline)

    def _stays(self, split: Split, description: str) -> Iterator[Stay]:
        return track(self._dataset.stays(split), description, self._dataset.count(split))


def _check(dataset: Dataset, models: Mapping[str, Model], protocol: Protocol) -> None:
    card, split = dataset.card, protocol.split
    if not dataset.count(split):
        raise WardcastError(
            f"The {split} split of {dataset.folder} is empty, so there is nothing to measure. "
            "Prepare the data set again with some patients held out."
        )
    if not all(0 < hour <= card.window_hours for hour in protocol.hours):
        raise WardcastError(f"--hours must be above 0 and at most {card.window_hours:g}, where this data set ends.")
    for name, model in models.items():
        task = model.manifest.task
        outcomes = dataset.encounters.filter(split=split)["died" if task == "mortality" else "ccs"]
        if task not in card.labels or not outcomes.count():
            raise WardcastError(
                f"{name} predicts {task}, but the {split} split has no {task} labels. Leave that bundle out."
            )


def _read_alike(one: Model, other: Model) -> bool:
    return (one.bundle.vocabulary, one.bundle.terminology) == (other.bundle.vocabulary, other.bundle.terminology)


def _agreement(bundles: list[Evaluated]) -> list[Agreement]:
    ensembles = [each for each in bundles if each.results.method == "ensemble"]
    bayesian = [each for each in bundles if each.results.method != "ensemble"]
    return [
        measure_agreement(one.name, other.name, one.known, other.known) for one, other in product(bayesian, ensembles)
    ]
