import typer

from wardcast_training.commands import evaluate, prepare, train

app = typer.Typer()
app.add_typer(prepare.app, name="prepare")
app.command()(train.train)
app.command()(evaluate.evaluate)
