"""Whether a Bayesian model and an ensemble are unsure about the same patients."""

import numpy as np
from scipy.stats import rankdata

from wardcast.records import Record
from wardcast.subgroups import pearson
from wardcast.uncertainty import logit
from wardcast_training.evaluation.predictions import Predictions

FEWEST_FOR_DECILES = 100


class Agreement(Record):
    """Spearman's correlations over encounters. Any two methods' `std` agree, since both follow the risk."""

    bayesian: str
    ensemble: str
    encounters: int
    mean: float | None
    std: float | None
    logit_std: float | None
    logit_std_within_deciles: float | None


def shared_risks(one: Predictions, other: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """The members' risks for the encounters that both scored, in the same order."""
    _, first, second = np.intersect1d(one.encounter_ids, other.encounter_ids, return_indices=True)
    return one.risk[:, first].astype(np.float64), other.risk[:, second].astype(np.float64)


def measure_agreement(bayesian: str, ensemble: str, one: Predictions, other: Predictions) -> Agreement:
    risks = shared_risks(one, other)
    means, doubts = [each.mean(axis=0) for each in risks], [logit(each).std(axis=0) for each in risks]
    within = []
    if len(means[0]) >= FEWEST_FOR_DECILES:
        deciles = np.array_split(np.argsort(means[0] + means[1], kind="stable"), 10)
        within = [r for own in deciles if (r := spearman(doubts[0][own], doubts[1][own])) is not None]
    return Agreement(
        bayesian=bayesian,
        ensemble=ensemble,
        encounters=len(means[0]),
        mean=spearman(*means),
        std=spearman(*(each.std(axis=0) for each in risks)),
        logit_std=spearman(*doubts),
        logit_std_within_deciles=float(np.mean(within)) if within else None,
    )


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    return pearson(rankdata(first), rankdata(second))
