"""Where a job runs: on the CPU's cores, or on GPUs. A small model of its cost decides."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from dpjax.core import checks, device, machine
from dpjax.core.wording import option

DEVICES = ("auto", "cpu", "gpu")
_LAUNCH_SECONDS = 2.5e-6
_COMPILE_SECONDS = 8.0  #: what a sampler's program takes to compile for a GPU, beyond a CPU's
_THREADS_FOR_A_GPU = 3  #: so that the host compiles and collects while the card samples


class Cost(NamedTuple):
    """About what a sweep costs, on a server's core and on an H100."""

    core_seconds: float  #: for one chain
    card_seconds: float  #: for one more chain in a batch
    launches: float  #: for a batch of any width


class Placement(NamedTuple):
    """The devices of a job. Its batches follow from these numbers, which a resumed run keeps."""

    kind: str  #: "cpu" or "gpu"
    name: str  #: such as "NVIDIA H100 80GB HBM3"
    size: int  #: of cores, or of the GPUs of all processes
    memory: int  #: the bytes of the host, or of each GPU
    reason: str = ""
    num_jobs: int = 1  #: that are spread over these GPUs together

    @property
    def is_wide(self) -> bool:
        """Whether the accelerator's algorithms are used."""
        return self.kind == "gpu"

    @property
    def devices(self) -> list[Any]:
        """Those of this process."""
        return (accelerators() if self.is_wide else []) or [device.host_device()]

    @property
    def num_shares(self) -> int:
        """Into how many equal parts each job is cut, so that every GPU gets as many."""
        return self.size // math.gcd(self.size, self.num_jobs)

    @property
    def num_threads(self) -> int:
        """How many pieces of work are under way at once."""
        return _THREADS_FOR_A_GPU * len(self.devices) if self.is_wide else machine.num_cores()

    @contextlib.contextmanager
    def entered(self, index: int = 0) -> Iterator[Any]:
        """Compute the `index`-th independent piece of work here: on the devices in turn."""
        own = self.devices[index % len(self.devices)]
        with device.wide(self.is_wide), jax.default_device(own):
            yield own

    def __str__(self) -> str:
        cores = f"CPU, {self.size} core{'s' * (self.size > 1)}"
        where = f"{self.size} x {self.name}" if self.is_wide else cores
        return f"{where} ({self.reason})" if self.reason else where


def accelerators() -> list[Any]:
    """This process's GPUs."""
    return [] if jax.default_backend() == "cpu" else jax.local_devices()


def cpu(reason: str = "") -> Placement:
    """The cores that we may use."""
    return Placement("cpu", "CPU", machine.num_cores(), machine.host_memory_bytes(), reason)


def gpu(reason: str = "") -> Placement:
    """All GPUs. Without any, the CPU stands in, with the accelerator's algorithms."""
    own = accelerators() or [device.host_device()]
    memory = (own[0].memory_stats() or {}).get("bytes_limit") or machine.host_memory_bytes()
    return Placement("gpu", own[0].device_kind, len(own) * jax.process_count(), memory, reason)


def chosen(asked: str, cpu_seconds: float, gpu_seconds: float) -> Placement:
    """Where `device=asked` puts a job that would take so long on all cores, and on all GPUs."""
    checks.choice("device", asked, DEVICES)
    if asked == "gpu" and not accelerators():
        raise ValueError(f"{option('device', 'gpu')} was asked for, but {_why_no_gpu()}")
    if device.host_device().platform != "cpu":
        if asked == "cpu":
            raise ValueError(f"{option('device', 'cpu')} needs JAX_PLATFORMS to include cpu")
        return gpu("JAX_PLATFORMS leaves out the CPU")
    if asked != "auto":
        return (gpu if asked == "gpu" else cpu)("as asked")
    if device.wide.value is not None:
        return (gpu if device.wide.value else cpu)()
    if not accelerators():
        return cpu(_why_no_gpu() if machine.has_nvidia_driver() else "")
    if math.isinf(gpu_seconds):
        return cpu("this method is no faster on a GPU")
    times = f"{_rounded(cpu_seconds)} s on the CPU, {_rounded(gpu_seconds)} s on the GPU"
    return (gpu if gpu_seconds < cpu_seconds else cpu)(f"estimated: {times}")


def for_chains(
    asked: str, jobs: Sequence[tuple[Cost | None, int, float]], lanes: int, batches: int = 1
) -> Placement:
    """`chosen` for (cost, chains, sweeps) jobs with one program.

    Their batches are `lanes` wide on a CPU, and on GPUs there are at least `batches`.
    """
    on_cpu, on_gpu, launches, chains = 0.0, 0.0, 0.0, 0
    for cost, own, sweeps in jobs:
        if cost is None:
            return chosen(asked, 0, math.inf)
        on_cpu += own * sweeps * cost.core_seconds
        on_gpu += own * sweeps * cost.card_seconds
        launches, chains = max(launches, sweeps * cost.launches), chains + own
    # A batch keeps to one core, and a part of one takes as long as a whole.
    rounds = -(-chains // (lanes * assumed_cores()))
    cards = min(max(len(accelerators()), 1) * jax.process_count(), chains)
    on_gpu = _COMPILE_SECONDS + -(-batches // cards) * launches * _LAUNCH_SECONDS + on_gpu / cards
    return chosen(asked, on_cpu / chains * lanes * rounds, on_gpu)


def assumed_cores() -> int:
    """The cores in an estimate. Several processes must agree on it, whatever each was given."""
    return machine.num_cores() if jax.process_count() == 1 else 4 * jax.process_count()


def _why_no_gpu() -> str:
    if machine.has_nvidia_driver():
        return (
            "JAX sees no GPU, although there is an NVIDIA driver: install dpjax[cuda] or [cuda12]"
        )
    return "JAX sees no GPU"


def _rounded(seconds: float) -> str:
    return f"{float(f'{seconds:.2g}'):,g}"
