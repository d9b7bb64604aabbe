"""`wardcast db`."""

import typer

app = typer.Typer()
