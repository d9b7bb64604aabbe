import json
import shutil
from dataclasses import dataclass

import polars as pl
import pytest
from typer.testing import CliRunner

from wardcast.cli import app
from wardcast_training.dataset import CARD, ENCOUNTERS, Dataset


@dataclass
class Written:
    metrics: dict
    predictions: pl.DataFrame
    page: str
    stderr: str


@pytest.fixture(scope="session")
def run_evaluate(tmp_path_factory):
    def run(dataset, *arguments, out=None):
        out = out or tmp_path_factory.mktemp("report") / "out"
        command = ["evaluate", dataset.folder, "--out", out, "--bootstraps", 100, "--device", "cpu", *arguments]
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert (result.exit_code, result.stdout.strip()) == (0, str(out / "report.html")), result.stderr
        metrics = json.loads((out / "metrics.json").read_bytes(), parse_constant=pytest.fail)
        page = (out / "report.html").read_text(encoding="utf-8")
        return Written(metrics, pl.read_parquet(out / "predictions.parquet"), page, result.stderr)

    return run


@pytest.fixture(scope="session")
def written(run_evaluate, cohort, models_dir):
    bundles = [models_dir / name for name in ("mortality-bayesian", "mortality-ensemble", "ccs-ensemble")]
    return run_evaluate(cohort, *bundles, "--hours", "12,48", "--replay-encounters", 6)


@pytest.fixture
def altered(cohort, tmp_path):
    """A copy of the cohort with other columns of encounters, other events, or another card."""

    def alter(*columns, events=None, **card):
        folder = shutil.copytree(cohort.folder, tmp_path / "altered")
        cohort.encounters.with_columns(*columns).write_parquet(folder / ENCOUNTERS)
        (folder / CARD).write_text(cohort.card.model_copy(update=card).model_dump_json(), encoding="utf-8")
        if events is not None:
            for shard in folder.glob("data/*/*.parquet"):
                pl.read_parquet(shard.read_bytes()).with_columns(events).write_parquet(shard)
        return Dataset(folder)

    return alter
