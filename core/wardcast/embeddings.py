"""Bag embeddings for all members at once, from only the rows that a timeline touches."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float

from wardcast.draws import draw
from wardcast.encoding import Tokens

CACHE_BYTES = 64 * 2**20
# Rows are gathered this much at a time, which bounds memory and stays within the processor's cache.
GATHER_BYTES = 2**20
DRAWS_TOGETHER = 200


class EmbeddingTable:
    """Fixed rows: one set for all members, or one for each."""

    def __init__(self, weights: Float[np.ndarray, "members tokens width"]) -> None:
        self._table = np.ascontiguousarray(weights.transpose(1, 0, 2))
        self.shared = len(weights) == 1
        self.width: int = weights.shape[2]

    def rows(self, tokens: np.ndarray, members: range) -> Float[np.ndarray, "tokens members width"]:
        return self._table[tokens] if self.shared else self._table[tokens, members.start : members.stop]

    def embed(self, entries: Tokens, bags: int, members: range) -> Float[np.ndarray, "bags members width"]:
        """The member axis is 1 where all members share the table."""
        count = 1 if self.shared else len(members)
        tokens, column = np.unique(entries.token, return_inverse=True)
        mixture = np.zeros((bags, len(tokens)), dtype=np.float32)
        mixture[entries.bag, column] = entries.weight
        total = np.zeros((bags, count * self.width), dtype=np.float32)
        step = max(16, GATHER_BYTES // total[0].nbytes)
        for first in range(0, len(tokens), step):
            rows = self.rows(tokens[first : first + step], members)
            total += mixture[:, first : first + step] @ rows.reshape(len(rows), -1)
        return total.reshape(bags, count, self.width)


class BayesianEmbeddingTable(EmbeddingTable):
    """Rows drawn from their posterior on first use, behind a bounded cache."""

    def __init__(
        self,
        name: str,
        mean: Float[np.ndarray, "1 tokens width"],
        scale: Float[np.ndarray, "1 tokens width"],
        seed: int,
    ) -> None:
        super().__init__(mean)
        self.shared = False

        def block(token: int, first: int) -> np.ndarray:
            return draw(mean[0, token], scale[0, token], seed, name, range(first, first + DRAWS_TOGETHER), part=token)

        self._block = lru_cache(maxsize=CACHE_BYTES // (DRAWS_TOGETHER * 4 * self.width))(block)

    def rows(self, tokens: np.ndarray, members: range) -> Float[np.ndarray, "tokens members width"]:
        skip = members.start % DRAWS_TOGETHER
        firsts = range(members.start - skip, members.stop, DRAWS_TOGETHER)
        blocks = np.concatenate([self._block(token, first) for token in tokens.tolist() for first in firsts])
        return blocks.reshape(len(tokens), -1, self.width)[:, skip : skip + len(members)]
