"""`wardcast prepare`: a source's tables to a MEDS data set."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from wardcast_training.dataset import Dataset

PHYSIONET_2012_URL = "https://physionet.org/files/challenge-2012/1.0.0"

app = typer.Typer(help="Turn a source's tables into a MEDS data set.", no_args_is_help=True)
Out = Annotated[Path, typer.Option(help="The folder to write the data set to.")]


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


def announce(dataset: "Dataset") -> None:
    """The ledger goes to standard error, and the size of each split to standard output."""
    from wardcast_training import ledger

    ledger.show(dataset.card.rows)
    for split in ("train", "tuning", "held_out"):
        rows = dataset.encounters.filter(split=split)
        patients, deaths = rows["subject_id"].n_unique(), rows["died"].sum()
        typer.echo(f"{split}: {patients:,} patients, {len(rows):,} encounters, {deaths:,} deaths")
