"""`wardcast prepare`: a source's tables to a MEDS data set."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from wardcast_training.dataset import Dataset
    from wardcast_training.sources.assembly import Study

PHYSIONET_2012_URL = "https://physionet.org/files/challenge-2012/1.0.0"

app = typer.Typer(help="Turn a source's tables into a MEDS data set.", no_args_is_help=True)
Out = Annotated[Path, typer.Option(help="The folder to write the data set to.")]
Tables = Annotated[Path, typer.Argument(help="The folder of tables, as CSV, gzipped CSV or Parquet.")]
PredictionHour = Annotated[float, typer.Option(help="Hours after admission at which headline figures are taken.")]
WindowHours = Annotated[float, typer.Option(max=8760, help="Events are kept up to this many hours after admission.")]
LookbackHours = Annotated[float, typer.Option(min=0, max=8760, help="And from this many hours before it.")]
Seed = Annotated[int, typer.Option(help="Decides which patients go to which split.")]
HeldOutAfter = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Hold out the patients first admitted after this day.")
]
HeldOutSite = Annotated[list[str] | None, typer.Option(help="Hold out this site. Repeat it for several.")]
CcsFile = Annotated[
    list[Path] | None,
    typer.Option(exists=True, dir_okay=False, help="AHRQ's own CCS table for ICD-9-CM or ICD-10-CM. Repeat for both."),
]


@app.command()
def physionet2012(
    path: Annotated[Path, typer.Argument(help="Holds sets a, b or c, as folders or archives, and their outcomes.")],
    out: Out,
    train: Annotated[str | None, typer.Option(help="Sets to train on, like a,b. Default: all but the last.")] = None,
    held_out: Annotated[str | None, typer.Option(help="Sets to test on, or none.")] = None,
    tuning_share: Annotated[
        float, typer.Option(min=0.01, max=0.5, help="The share of training patients kept for thresholds.")
    ] = 0.2,
    download: Annotated[bool, typer.Option("--download", help="First fetch what PATH lacks.")] = False,
    download_url: Annotated[
        str, typer.Option(envvar="WARDCAST_DOWNLOAD_URL", help="The publisher's folder, or a mirror of it.")
    ] = PHYSIONET_2012_URL,
) -> None:
    """The PhysioNet/Computing in Cardiology Challenge 2012."""
    from wardcast_training.sources import physionet2012 as source
    from wardcast_training.sources.download import download as fetch

    if download:
        named = source.parse_sets(train or "a,b", "--train") + source.parse_sets(held_out, "--held-out")
        fetch(download_url, [file for name in named for file in (f"set-{name}.tar.gz", f"Outcomes-{name}.txt")], path)
    announce(source.prepare(path, out, *source.choose_sets(path, train, held_out), tuning_share))


@app.command()
def eicu(
    path: Tables,
    out: Out,
    prediction_hour: PredictionHour = 24,
    window_hours: WindowHours = 48,
    lookback_hours: LookbackHours = 24,
    seed: Seed = 0,
    held_out_after: HeldOutAfter = None,
    held_out_site: HeldOutSite = None,
    ccs_file: CcsFile = None,
) -> None:
    """The eICU Collaborative Research Database, or its demo."""
    from wardcast_training.sources import assembly, ccs, eicu

    study = _study(prediction_hour, window_hours, lookback_hours, seed, held_out_after, held_out_site)
    announce(assembly.assemble(eicu.read(path, study, ccs.load_ccs(ccs_file or ())), study, out))


def _study(
    hour: float, window: float, lookback: float, seed: int, after: datetime | None, sites: list[str] | None = None
) -> "Study":
    from wardcast_training.sources.assembly import Study

    return Study(hour, window, lookback, seed, after.date() if after else None, tuple(sites or ()))


def announce(dataset: "Dataset") -> None:
    """The ledger goes to standard error, and the size of each split to standard output."""
    from wardcast_training import ledger

    ledger.show(dataset.card.rows)
    for split in ("train", "tuning", "held_out"):
        rows = dataset.encounters.filter(split=split)
        patients, deaths = rows["subject_id"].n_unique(), rows["died"].sum()
        typer.echo(f"{split}: {patients:,} patients, {len(rows):,} encounters, {deaths:,} deaths")
