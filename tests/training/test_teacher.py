from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import made_up
from wardcast_training import fitting, training
from wardcast_training.lessons import MixedStays
from wardcast_training.recipe import Recipe
from wardcast_training.teacher import Teacher

TAUGHT = Recipe(**made_up.SMALL_RECIPE | {"teacher_trees": 20, "epochs": 3, "batch_size": 32, "patience": 3})


@pytest.fixture(scope="module")
def job(cohort):
    return training.prepare_job(cohort, training.Plan("mortality", "ensemble", TAUGHT, device="cpu"))


def fit(job, members=2, checkpoints=None, on_epoch=lambda _: None):
    return fitting.fit(job, members, checkpoints, on_epoch)


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def teacher(job, stay_weights):
    return Teacher(job.cohort, job.tree_features[1], stay_weights, 50, np.random.default_rng(0))


def test_with_a_teacher_the_same_seed_gives_the_same_weights_and_another_does_not(job):
    weights = fit(job)
    assert same(weights, fit(replace(job)))
    assert not same(weights, fit(replace(job, seed=1)))
    assert not same(weights, fit(replace(job, recipe=TAUGHT.model_copy(update={"teacher_trees": 0}))))


@pytest.mark.parametrize("method", ["ensemble", "bayesian-embeddings"])
def test_a_stopped_fit_with_a_teacher_ends_as_if_it_had_not_stopped(job, tmp_path, method):
    job = replace(job, method=method, recipe=TAUGHT.model_copy(update={"posterior": "curvature"}))

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, 1, tmp_path, stop)
    with pytest.MonkeyPatch.context() as patch:
        run, epochs = fitting._Stack.run_epoch, []
        patch.setattr(fitting._Stack, "run_epoch", lambda stack: epochs.append(run(stack)))
        resumed = fit(job, 1, tmp_path)
    assert len(epochs) == 2
    assert same(resumed, fit(job, 1))


def test_the_teacher_ranks_stays_that_it_gave_no_weight(job):
    unseen = np.arange(len(job.cohort.slots)) % 3 == 0
    rows = job.cohort.slots[unseen, 0]
    risk = teacher(job, 1.0 - unseen).risk(job.tree_features[1][rows].toarray(), np.ones(len(rows)))
    assert roc_auc_score(job.cohort.examples.labels[rows], risk) > 0.75


def test_the_trees_read_a_larger_value_as_larger_and_an_absent_one_as_zero(job, cohort):
    columns = dict.fromkeys((token.source, token.aspect) for token in job.encoder.tokens["context"])
    table = job.tree_features[1][job.cohort.slots[:, 0]].toarray()
    stays = [each.timeline for each in cohort.stays("train")]
    ages = np.array([each.context.age for each in stays])
    assert (np.diff(table[np.argsort(ages), list(columns).index(("age", ""))]) >= -1e-6).all()
    ventilated = ["MechVent" in each.events.code for each in stays]
    assert (table[:, list(columns).index(("MechVent", "last"))] > 0).tolist() == ventilated


def test_mixing_takes_all_of_a_codes_tokens_from_one_stay_and_the_teacher_labels_the_mixture(job):
    examples, (features, _) = job.cohort.examples, job.tree_features
    chosen = np.argsort(examples.progress, kind="stable")[None, ::3]
    taught = teacher(job, np.ones(len(job.cohort.slots)))
    lesson = MixedStays(examples, features, [taught], job.device)(chosen, [np.random.default_rng(0)], training=False)
    real = examples.batch(chosen, job.device)

    def by_source(batch):
        parts = {}
        for table, tokens in job.encoder.tokens.items():
            for at, token in enumerate(tokens):
                parts.setdefault((token.source, table == "words"), []).append(
                    batch.mixtures[table].weights[0, :, :, at]
                )
        return {source: torch.cat(each, dim=1) for source, each in parts.items()}

    before, swapped = by_source(real), {}
    for source, mixed in by_source(lesson.batch).items():
        own, donors = (mixed == before[source]).all(dim=1), (mixed == before[source].roll(1, dims=0)).all(dim=1)
        assert (own | donors).all(), source
        swapped[source] = ~own
    assert not swapped["hours", False].any()
    assert 0.2 < torch.stack([swapped[code, False] for code in made_up.MEASUREMENTS]).float().mean() < 0.5
    assert not torch.stack(list(swapped.values()))[:, real.bags[0] != real.bags[0].roll(1)].any()
    expected = taught.risk(features(lesson.batch)[0], examples.progress[chosen[0]])
    assert lesson.targets[0, :, 1].numpy() == pytest.approx(expected, abs=1e-6)
