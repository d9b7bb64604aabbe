"""The models on offer, by name."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from wardcast.bundle import MANIFEST, Bundle
from wardcast.errors import BundleError, InvalidInput
from wardcast.names import Device, Task
from wardcast.records import suggestion
from wardcast.request import PredictionRequest
from wardcast.scoring import Model

REFERENCE_MODELS = Path(__file__).parent / "reference"


class Catalogue:
    def __init__(self, models: Iterable[Model], refused: Mapping[str, str] | None = None) -> None:
        self.models = {model.name: model for model in models}
        self.refused = dict(refused or {})

    @classmethod
    def load(cls, folder: Path | None, device: Device = "cpu", threads: int = 1) -> "Catalogue":
        """A bundle that cannot be loaded is listed in `refused`, with the reason, and the rest still serve."""
        models, refused = [], {}
        for path in bundle_folders(folder):
            try:
                models.append(Model(path.name, Bundle.read(path), device, threads))
            except BundleError as error:
                refused[path.name] = str(error)
        if not models:
            raise BundleError(" ".join(refused.values()))
        return cls(models, refused)

    def default(self, task: Task) -> Model | None:
        """The model named `<task>-bayesian` if there is one, else the task's first by name."""
        candidates = sorted((model for model in self.models.values() if model.manifest.task == task), key=_preference)
        return candidates[0] if candidates else None

    def choose(self, request: PredictionRequest) -> Model:
        offered = f"Models: {', '.join(self.models)}."
        if request.model is None:
            task = request.task or "mortality"
            if f"{task}-bayesian" in self.refused:
                raise InvalidInput.at("model", f"The default {task} model was refused as damaged. Name one. {offered}")
            if (model := self.default(task)) is None:
                raise InvalidInput.at("task", f"No {task} model is loaded. Name another task or a model. {offered}")
            return model
        if (model := self.models.get(request.model)) is None:
            if request.model in self.refused:
                raise InvalidInput.at("model", f"This model was refused as damaged or too new. {offered}")
            raise InvalidInput.at("model", f"No such model.{suggestion(request.model, self.models)} {offered}")
        if request.task not in (None, model.manifest.task):
            raise InvalidInput.at("task", f"{model.name} predicts {model.manifest.task}. Leave out task or model.")
        return model


def bundle_folders(folder: Path | None) -> list[Path]:
    """The bundles in a folder, or the folder itself if it is one; without a folder, the reference models."""
    folder = folder or REFERENCE_MODELS
    if not folder.is_dir():
        raise BundleError(f"There is no folder {folder}. Give a folder that holds a folder for each bundle.")
    if (folder / MANIFEST).is_file():
        return [folder.resolve()]
    found = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] not in "._")
    if not found:
        raise BundleError(f"{folder} holds no bundle. Make one with `wardcast train --out {folder / 'NAME'}`.")
    return found


def _preference(model: Model) -> tuple[bool, str]:
    return model.name != f"{model.manifest.task}-bayesian", model.name
