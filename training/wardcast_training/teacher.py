"""Boosted trees that label made-up stays for the network to learn from.

A few hundred deaths are too few for a network, which learns them by heart, but enough for trees. The trees read the
encoder's own tokens, so they know nothing that the network cannot see. They are not part of the bundle.
"""

import numpy as np
import scipy.sparse
import torch
from jaxtyping import Float

from wardcast.encoding import Encoder, Table, number_features
from wardcast_training.examples import SLOTS_AT_THE_END, Cohort
from wardcast_training.networks.network import Batch

ROWS_TOGETHER = 512
# The share of the label that comes from the end-of-window trees, at the end. It falls with the square of the hour.
END_SHARE = 0.7


class TreeFeatures:
    """A column for each context feature, holding the value's place among its knots, and for each word. 0 is absent."""

    def __init__(self, encoder: Encoder) -> None:
        self._projections: dict[Table, scipy.sparse.csr_array] = {}
        for table in ("context", "words"):
            if tokens := encoder.tokens.get(table):
                feature = number_features(tokens)
                rows = np.arange(len(tokens))
                place = (rows - np.searchsorted(feature, feature) + 1).astype(np.float32)
                self._projections[table] = scipy.sparse.csr_array((place, (rows, feature)))

    def __call__(self, batch: Batch) -> Float[np.ndarray, "members batch features"]:
        columns = []
        for table, projection in self._projections.items():
            weights, tokens = batch.mixtures[table]
            present = (weights[:, :, 0] if table == "context" else weights.any(dim=2).float()).flatten(0, 1)
            columns.append(present.cpu().numpy() @ (projection if tokens is None else projection[tokens.cpu().numpy()]))
        return np.concatenate(columns, axis=1).reshape(*batch.bags.shape, -1)

    def of_cohort(self, cohort: Cohort) -> scipy.sparse.csr_matrix:
        every = np.arange(len(cohort.examples.labels))
        parts = np.split(every, range(ROWS_TOGETHER, len(every), ROWS_TOGETHER))
        batches = (cohort.examples.batch(part[None], torch.device("cpu")) for part in parts)
        return scipy.sparse.vstack([scipy.sparse.csr_matrix(self(batch)[0]) for batch in batches], format="csr")


class Teacher:
    """Trees for the whole stay, blended with trees for its end, which are the better ones there."""

    def __init__(
        self,
        cohort: Cohort,
        features: scipy.sparse.csr_matrix,
        stay_weights: Float[np.ndarray, " stays"],
        trees: int,
        generator: np.random.Generator,
    ) -> None:
        import lightgbm

        def grow(slots: np.ndarray) -> lightgbm.Booster:
            stay, column = np.nonzero((slots >= 0) & (stay_weights[:, None] > 0))
            rows, per_stay = slots[stay, column], len(stay) / len(set(stay))
            settings = {
                "objective": "binary",
                "learning_rate": 10 / max(trees, 50),
                "num_leaves": 12,
                # A stay's cuts are near copies of each other, so these limits count stays, not rows.
                "min_data_in_leaf": round(min(30, len(set(stay)) / 8) * per_stay),
                "lambda_l2": 5 * per_stay,
                "feature_fraction": 0.15,
                "bagging_fraction": 0.7,
                "bagging_freq": 1,
                "max_bin": 31,
                "zero_as_missing": True,
                "seed": int(generator.integers(2**31)),
                "deterministic": True,
                "force_col_wise": True,
                "num_threads": 1,
                "verbose": -1,
            }
            data = lightgbm.Dataset(features[rows], cohort.examples.labels[rows], weight=stay_weights[stay])
            return lightgbm.train(settings, data, trees)

        # Every other cut is enough, and members take them in turn.
        cuts = cohort.slots[:, SLOTS_AT_THE_END - 1 :]
        taken = (np.arange(cuts.shape[1]) + generator.integers(2, size=(len(cuts), 1))) % 2 == 0
        self._whole = grow(np.where(taken | (cuts.shape[1] < 4), cuts, -1))
        end = cohort.slots[:, :1]
        reached = (end[:, 0] >= 0) & (stay_weights > 0)
        # Where most stays are over by the end of the window, those left are too few to learn from alone.
        self._end = grow(end) if 2 * reached.sum() > np.count_nonzero(stay_weights) else self._whole

    def risk(
        self, features: Float[np.ndarray, "batch features"], progress: Float[np.ndarray, " batch"]
    ) -> Float[np.ndarray, " batch"]:
        """`progress` runs from 0 at admission to 1 at the end of the window."""
        whole, end = (
            np.asarray(each.predict(features, raw_score=True, num_threads=1)) for each in (self._whole, self._end)
        )
        risk: np.ndarray = 1 / (1 + np.exp(-(whole + END_SHARE * progress**2 * (end - whole))))
        return risk
