"""A Ray cluster, over which a job's stacks or trials are spread. Ray is imported only when one is asked for."""

import logging
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

import torch

from wardcast import __version__
from wardcast.errors import DeviceError, WardcastError
from wardcast.names import Device
from wardcast_training.devices import CPU, torch_device
from wardcast_training.job import Job

# How often a task starts again when its worker dies.
RETRIES = 3
CONNECT_SECONDS = 5
Item = TypeVar("Item")


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    # PyTorch's, for each task. The last digits of the weights depend on them.
    threads: int

    def __str__(self) -> str:
        return f"the cluster ({self.device}, threads a task: {self.threads})"

    def spread(
        self, work: Callable[..., Any], job: Job, items: Iterable[Item], *shared: object
    ) -> Iterator[tuple[Item, Any]]:
        """`work(job, *shared, item)` for each item, as they end. An item is taken only when there is room for it."""
        import ray

        if job.recipe.teacher_trees:
            # Worked out here, it travels with the cohort. Each task would otherwise do it again.
            _ = job.cohort.material
        needs = {"num_cpus": self.threads, "num_gpus": int(self.device.type == "cuda")}
        task = ray.remote(_run).options(**needs, max_retries=RETRIES)
        arguments = ray.put((job, *shared))
        waiting, running = iter(items), dict[Any, Item]()
        while True:
            # One more than fits, which shows an autoscaler that there is more to do.
            for item in islice(waiting, max(0, self._slots() + 1 - len(running))):
                running[task.remote(_releases(), self, work, arguments, item)] = item
            if not running:
                return
            [ended], _ = ray.wait(list(running))
            yield running.pop(ended), _result(ended)

    def _slots(self) -> int:
        slots = 0
        for node in _nodes():
            fitting = int(node.get("CPU", 0)) // self.threads
            slots += min(fitting, int(node.get("GPU", 0))) if self.device.type == "cuda" else fitting
        return slots


@contextmanager
def joined(address: str | None, device: Device) -> Iterator[Cluster | None]:
    """None without an address. The device is the cluster's, so this machine needs no GPU."""
    if address is None:
        yield None
        return
    try:
        import ray
    except ImportError:
        raise WardcastError("--ray needs Ray. In a clone, run: pip install '.[train,ray]'") from None
    _knock(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise WardcastError(f"The Ray cluster at {address} cannot be joined: {error}") from None
    try:
        yield _cluster_for(device)
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try a wrong address for minutes, and take `local` as the wish for a new cluster."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.netloc != address:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise WardcastError("--ray takes HOST:PORT, as `ray start --head` prints it, or auto.") from None
    except OSError as error:
        raise WardcastError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Check the address with `ray status`."
        ) from None


def _cluster_for(device: Device) -> Cluster:
    nodes = _nodes()
    with_gpus = [each for each in nodes if each.get("GPU", 0) >= 1] if device != "cpu" else []
    if device == "cuda" and not with_gpus:
        raise DeviceError("CUDA was asked for, but no node of the cluster has a GPU. Add one, or use --device cpu.")
    largest, threads = int(max(each.get("CPU", 0) for each in with_gpus or nodes)), torch.get_num_threads()
    if not largest:
        raise WardcastError("No node of the cluster has a CPU for tasks. Start a worker node first.")
    if with_gpus:
        # Each card gets its share of its node's cores.
        share = max(int(each.get("CPU", 0) // each["GPU"]) for each in with_gpus)
        return Cluster(torch.device("cuda"), max(1, share))
    return Cluster(CPU, min(largest, threads))


def _nodes() -> list[dict[str, float]]:
    import ray

    return [each["Resources"] for each in ray.nodes() if each["Alive"]]  # type: ignore[no-untyped-call]


def _releases() -> str:
    return f"wardcast {__version__} and PyTorch {torch.__version__.partition('+')[0]}"


def _run(releases: str, cluster: Cluster, work: Callable[..., Any], arguments: tuple[Any, ...], item: object) -> Any:
    if releases != _releases():
        raise WardcastError(f"A node has {_releases()}, and this machine {releases}. Install the same on every node.")
    torch.set_num_threads(cluster.threads)
    job, *shared = arguments
    return work(replace(job, device=torch_device("cuda" if cluster.device.type == "cuda" else "cpu")), *shared, item)


def _result(task: Any) -> Any:
    import ray

    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, WardcastError):
            raise cause from None
        if "ModuleNotFoundError" in str(error):
            raise WardcastError("A node lacks wardcast or a library. Install '.[train,ray]' on every node.") from None
        last = str(cause).strip().rpartition("\n")[2]
        raise WardcastError(
            f"A task failed on the cluster ({type(cause).__name__}: {last}). What had finished is kept: "
            "mend the node, and run the same command again."
        ) from None
