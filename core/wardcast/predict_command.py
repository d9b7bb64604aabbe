"""`wardcast predict`: the service's numbers, with no server and no database."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from wardcast.errors import WardcastError


def predict(
    file: Annotated[Path, typer.Argument(help="A request as .json, or one a line as .jsonl; - for standard input.")],
    model: Annotated[
        str | None, typer.Option(help="A model's name or a bundle's folder. Overrides the file's.")
    ] = None,
    models: Annotated[Path | None, typer.Option(help="A folder of bundles, in place of the reference models.")] = None,
    include: Annotated[list[str] | None, typer.Option(help="`members` adds each member's probability.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
) -> None:
    """Score requests from a file, and print one line of JSON for each."""
    from datetime import UTC, datetime

    from wardcast.bundle import MANIFEST
    from wardcast.catalogue import Catalogue
    from wardcast.documents import read_json
    from wardcast.records import suggestion
    from wardcast.request import read_request
    from wardcast.request_files import documents_in
    from wardcast.runtime import granted_cores
    from wardcast.settings import ScoringSettings

    settings = ScoringSettings.load(models=models, device=device)
    if set(include or ()) - {"members"}:
        raise WardcastError("--include takes `members`.")
    folder = settings.models
    if model and ((Path(model) / MANIFEST).is_file() or len(Path(model).parts) > 1):
        folder, model = Path(model), Path(model).resolve().name
    catalogue = Catalogue.load(folder, settings.device, granted_cores())
    if model and model not in catalogue.models:
        unknown = f"No such model.{suggestion(model, catalogue.models)} Models: {', '.join(catalogue.models)}."
        raise WardcastError(catalogue.refused.get(model, f"--model: {unknown}"))

    failed = 0
    for line, body in documents_in(file, settings.max_body_bytes):
        try:
            question = read_request(read_json(body, settings), settings, datetime.now(UTC))
            request = question.request.model_copy(update={"model": model}) if model else question.request
            chosen = catalogue.choose(request)
            prediction = chosen.predict(question, decide_outside_window=settings.decide_outside_window)
            print(json.dumps(prediction.body(members=bool(include))))
        except WardcastError as error:
            if line is None:
                raise WardcastError(f"{file}: {error}") from None
            # A line of output for each request keeps the two files in step.
            failed += 1
            print(json.dumps({"status": "error", "line": line, "detail": str(error)}))
            print(f"Error: {file}, line {line}: {error}", file=sys.stderr)
    if failed:
        raise typer.Exit(1)
