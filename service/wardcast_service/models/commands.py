"""`wardcast models`, `recalibrate` and `replay`. Each imports its libraries when it runs."""

import typer

from wardcast_service.predictions.commands import replay

app = typer.Typer()
app.command()(replay)
