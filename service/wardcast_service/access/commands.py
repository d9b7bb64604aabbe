"""`wardcast keys`."""

import typer

app = typer.Typer()
