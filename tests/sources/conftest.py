import csv
import gzip
import itertools

import polars as pl
import pytest
from typer.testing import CliRunner

from wardcast_training.commands.prepare import app
from wardcast_training.dataset import Dataset


class Prepared(Dataset):
    @property
    def events(self):
        return pl.read_parquet(self.folder / "data/*/*.parquet")

    def encounter(self, name):
        return self.encounters.row(by_predicate=pl.col("encounter_id") == name, named=True)

    def values(self, code):
        return sorted(round(value, 3) for value in self.events.filter(code=code)["numeric_value"])

    def hours(self, code):
        """When each such event became known, in hours from its admission."""
        rows = self.events.filter(code=code).join(self.encounters, "encounter_id")
        since = pl.max_horizontal("time", "available_at") - pl.col("admitted_at")
        return sorted(rows.select((since.dt.total_seconds() / 3600).round(2)).to_series())

    def left_out(self, table):
        return next(count.left_out for count in self.card.rows if count.table == table)


@pytest.fixture(scope="session")
def prepare(tmp_path_factory):
    """Runs `wardcast prepare`. A user's mistake is raised."""
    folder, numbers = tmp_path_factory.mktemp("prepared"), itertools.count()

    def run(kind, path, *flags):
        out = folder / str(next(numbers))
        result = CliRunner().invoke(app, [kind, str(path), "--out", str(out), *map(str, flags)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return Prepared(out)

    return run


@pytest.fixture(scope="session")
def write_tables(tmp_path_factory):
    def write(tables):
        folder = tmp_path_factory.mktemp("tables")
        for name, text in tables.items():
            (folder / f"{name}.csv").parent.mkdir(exist_ok=True)
            (folder / f"{name}.csv").write_text(text.lstrip("\n"), encoding="utf-8")
        return folder

    return write


@pytest.fixture(scope="session")
def raw_rows(shared_data):
    """A demo's table, read with none of the code under test."""

    def read(name):
        with gzip.open(shared_data / f"{name}.csv.gz", "rt", encoding="utf-8", newline="") as file:
            return [{key.lower(): cell for key, cell in row.items()} for row in csv.DictReader(file)]

    return read
