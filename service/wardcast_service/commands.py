"""The service's commands. Each imports its libraries when it runs, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Models = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder of bundles.", show_default="the reference models")
]
DatabaseLocation = Annotated[
    str | None,
    typer.Option(metavar="URL", help="An SQLite file's path, or a postgresql:// URL.", show_default="wardcast.db"),
]


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="A loopback address.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 takes any free port.", show_default="8000")] = None,
    models: Models = None,
    database: DatabaseLocation = None,
    workers: Annotated[int | None, typer.Option(help="Processes that serve.", show_default="1")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.", show_default="auto")] = None,
) -> None:
    """Score timelines over HTTP, and record each prediction. Each flag is also a variable, such as WARDCAST_PORT."""
    from wardcast_service.server import run
    from wardcast_service.settings import ServiceSettings

    run(ServiceSettings.load(host=host, port=port, models=models, database=database, workers=workers, device=device))
