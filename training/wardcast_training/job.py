"""All that a fit starts from."""

from dataclasses import dataclass, field

import torch

from wardcast.encoding import Encoder
from wardcast.errors import DeviceError
from wardcast.names import Device, Method
from wardcast_training.distilling.teacher import Material
from wardcast_training.examples import Cohort
from wardcast_training.networks.parameters import Parameters
from wardcast_training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    cohort: Cohort
    encoder: Encoder
    recipe: Recipe
    method: Method
    classes: int
    seed: int
    device: torch.device
    # Member m's teacher then never sees fold m of the recipe's `rehearsals`.
    rehearsing: bool = False
    # One network's weights, before they were finished, for every member to start from.
    start: Parameters | None = None
    # `replace` passes this on, so jobs with one cohort share its material.
    _kept: list[Material] = field(default_factory=list, repr=False, compare=False)

    @property
    def material(self) -> Material:
        if not self._kept or self._kept[0].cohort is not self.cohort:
            self._kept[:] = [Material(self.cohort, self.encoder)]
        return self._kept[0]


def torch_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceError("CUDA was asked for, but PyTorch finds no usable GPU. Use --device cpu, or a CUDA build.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
