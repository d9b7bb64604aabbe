"""`wardcast models`, `recalibrate` and `replay`."""

import typer

app = typer.Typer()
