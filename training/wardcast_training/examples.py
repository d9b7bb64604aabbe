"""Training examples: stays cut at random times, encoded once, and gathered into batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from wardcast.encoding import Encoder
from wardcast.errors import WardcastError
from wardcast.manifest import Population
from wardcast.scoring import refusal
from wardcast.tokens import Encoded, Table
from wardcast_training.dataset import Stay
from wardcast_training.networks.network import Batch, Mixture

EARLIEST_HOUR = 1.0
# The end of the window has all the data and the headline figures, so it is drawn as often as this many random cuts.
SLOTS_AT_THE_END = 2
# Up to this many tokens, multiplying by the whole table is quicker than finding the rows that a batch touches.
SMALL_TABLE = 4096
HOUR_SOURCE = 0
Generators = Sequence[np.random.Generator]


@dataclass(frozen=True)
class _Entries:
    """One table's tokens for all examples, end to end."""

    starts: Int[np.ndarray, " examples+1"]
    bag: Int[np.ndarray, " entries"]
    token: Int[np.ndarray, " entries"]
    weight: Float[np.ndarray, " entries"]
    source: Int[np.ndarray, " tokens"]


class Examples:
    def __init__(
        self, encoded: Sequence[Encoded], labels: Sequence[int], hours: Sequence[float], encoder: Encoder
    ) -> None:
        self.progress = np.array(hours) / encoder.vocabulary.window_hours
        self.labels = np.array(labels, dtype=np.int64)
        self.bags = np.array([each.bags for each in encoded], dtype=np.int64)
        # A source is what is dropped or swapped whole: a code with all its tokens, a context field or a word.
        sources = {("hours", False): HOUR_SOURCE}
        self._tables: dict[Table, _Entries] = {}
        for table, tokens in encoder.tokens.items():
            source = [sources.setdefault((token.source, table == "words"), len(sources)) for token in tokens]
            bag, token, weight = zip(*(each.tables[table] for each in encoded), strict=True)
            self._tables[table] = _Entries(
                starts=np.cumsum([0, *map(len, token)]),
                bag=np.concatenate(bag, dtype=np.int32),
                token=np.concatenate(token, dtype=np.int32),
                weight=np.concatenate(weight, dtype=np.float32),
                source=np.array(source, dtype=np.int32),
            )
        self.sources = len(sources)
        # Of one example in a batch, at most.
        self.dense_bytes = 4 * sum(
            len(rows) * (1 if table == "context" else int(self.bags.max())) for table, rows in encoder.tokens.items()
        )

    def choose_sources(
        self, shares: Float[np.ndarray, "members batch"], generators: Generators
    ) -> Bool[np.ndarray, "members batch sources"]:
        """A random share of each example's sources, never its hour."""
        lots = np.stack([each.random((shares.shape[1], self.sources), np.float32) for each in generators])
        chosen: np.ndarray = lots < shares[..., None]
        chosen[..., HOUR_SOURCE] = False
        return chosen

    def scale(self, batch: Batch, factors: Float[np.ndarray, "members batch sources"]) -> None:
        by_source = torch.from_numpy(factors).to(batch.bags.device, torch.float32)
        for table, (weights, tokens) in batch.mixtures.items():
            weights.mul_(by_source[:, :, None, self.sources_of(table, tokens)])

    def sources_of(self, table: Table, tokens: torch.Tensor | None) -> Int[torch.Tensor, " tokens"]:
        sources = torch.from_numpy(self._tables[table].source)
        return sources if tokens is None else sources[tokens.cpu()]

    def batch(self, chosen: Int[np.ndarray, "members batch"], device: torch.device) -> Batch:
        """Each member has its own examples."""
        flat = chosen.ravel()
        longest = int(self.bags[flat].max())
        mixtures = {}
        for table, entries in self._tables.items():
            spans = list(map(slice, entries.starts[flat].tolist(), entries.starts[flat + 1].tolist()))
            bag, column, weight = (
                np.concatenate([each[span] for span in spans]) for each in (entries.bag, entries.token, entries.weight)
            )
            tokens, width = None, len(entries.source)
            if width > SMALL_TABLE:
                touched, column = np.unique(column, return_inverse=True)
                tokens, width = torch.from_numpy(touched).long().to(device), len(touched)
            bags = 1 if table == "context" else longest
            dense = np.zeros(len(flat) * bags * width, dtype=np.float32)
            first_bag = np.repeat(np.arange(len(flat)) * bags, entries.starts[flat + 1] - entries.starts[flat])
            dense[(first_bag + bag) * width + column] = weight
            mixtures[table] = Mixture(torch.from_numpy(dense).view(*chosen.shape, bags, width).to(device), tokens)
        return Batch(mixtures, torch.from_numpy(self.bags[chosen]).to(device))


@dataclass(frozen=True)
class Cohort:
    """For each stay, the example in each of its slots, or -1 where the stay had ended or could not be scored."""

    examples: Examples
    slots: Int[np.ndarray, "stays slots"]
    patient: Int[np.ndarray, " stays"]

    @property
    def outcomes(self) -> Int[np.ndarray, " stays"]:
        labels: np.ndarray = self.examples.labels[self.slots.max(axis=1)]
        return labels

    def part(self, stays: np.ndarray) -> "Cohort":
        """By a mask, or by positions, which may repeat."""
        return Cohort(self.examples, self.slots[stays], np.unique(self.patient[stays], return_inverse=True)[1])

    def resampled(self, seed: int) -> "Cohort":
        """As many patients, drawn with replacement."""
        patients = int(self.patient.max()) + 1
        times = np.random.default_rng(seed).multinomial(patients, np.full(patients, 1 / patients))
        return self.part(np.repeat(np.arange(len(self.slots)), times[self.patient]))

    def folds(self, count: int, seed: int) -> Int[np.ndarray, " stays"]:
        """By patient, with each outcome spread evenly."""
        outcome = np.zeros(self.patient.max() + 1, dtype=np.int64)
        np.maximum.at(outcome, self.patient, self.outcomes)
        order = np.lexsort((np.random.default_rng(seed).random(len(outcome)), outcome))
        fold: np.ndarray = (np.argsort(order) % count)[self.patient]
        return fold

    def pick(
        self, among: Bool[np.ndarray, " stays"], count: int, generator: np.random.Generator
    ) -> Int[np.ndarray, " count"]:
        """Passes over these stays in random order, each time with a random slot, until there are enough examples."""
        passes: list[np.ndarray] = []
        while sum(map(len, passes)) < count:
            stays = generator.permutation(np.flatnonzero(among))
            picked = self.slots[stays, generator.integers(self.slots.shape[1], size=len(stays))]
            passes.append(picked[picked >= 0])
        return np.concatenate(passes)[:count]


def cut_stays(
    labelled: Iterable[tuple[Stay, int]], encoder: Encoder, population: Population, cuts: int, seed: int
) -> Cohort:
    """Cut times are drawn without a look at the stay: drawn within it, they would betray its outcome."""
    generator = np.random.default_rng(seed)
    window = encoder.vocabulary.window_hours
    encoded: list[Encoded] = []
    labels, hours, slots, patient = [], [], [], []
    patients: dict[str, int] = {}
    for stay, label in labelled:
        earliest = min(EARLIEST_HOUR, window)
        spread = earliest + (window - earliest) * (np.arange(cuts) + generator.random(cuts)) / cuts
        own = []
        for hour in (window, *spread):
            timeline = stay.timeline.at_hour(hour)
            screened = encoder.screen(timeline)
            usable = stay.open_at(hour) and not refusal(population, encoder, timeline, screened)
            own.append(len(encoded) if usable else -1)
            if usable:
                encoded.append(encoder(timeline, screened))
                labels.append(label)
                hours.append(hour)
        if max(own) >= 0:
            slots.append(own[:1] * (SLOTS_AT_THE_END - 1) + own)
            patient.append(patients.setdefault(stay.patient_id, len(patients)))
    if len(set(labels)) < 2 or len(patients) < 4:
        raise WardcastError("The training split needs at least 4 usable patients and two different outcomes.")
    return Cohort(Examples(encoded, labels, hours, encoder), np.array(slots), np.array(patient))
