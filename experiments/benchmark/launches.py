"""What each accelerator program asks of an H100, read from XLA's output. It needs no card."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jax.experimental import topologies

from dpjax.core import device
from dpjax.engine import driver
from dpjax.process import urn
from dpjax.samplers import starts, variational
from experiments.benchmark import waits
from experiments.benchmark.programs import JOBS, MILLION, URNS, Job
from experiments.benchmark.tools import Missing, isolated

_H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_352 * 10**9,
    "device_memory_size": 79 * 2**30,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1_024,
    "threads_per_core_limit": 2_048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    **dict.fromkeys(("block_dim_limit_y", "block_dim_limit_z"), 2**16 - 1),
    **dict.fromkeys(("thread_dim_limit_x", "thread_dim_limit_y"), 1_024),
    "thread_dim_limit_z": 64,
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}
_NO_KERNEL = re.compile(
    "parameter|constant|(get-)?tuple.*|bitcast|opt-barrier|after-all|add-dependency|.*-done"
)
_COUNTED_ONLY = [
    Job("collapsed", 500, 4, 1_024, missing=0.05),
    Job("variational", 5_000, 4, 1),
    Job("nuts", 82, 1, 256),
]


class _Instruction(NamedTuple):
    shape: str
    operation: str
    operands: list[str]
    attributes: str

    @property
    def size(self) -> int:
        """In bytes. A library call's scratch space is left out."""
        shape = re.sub(r"s8\[\d+\]", "", self.shape) if "call" in self.operation else self.shape
        arrays = re.findall(r"(pred|[a-z]+\d+)\[([\d,]*)\]", shape)
        return sum(
            int(re.sub(r"\D", "", kind) or 8) // 8 * math.prod(map(int, re.findall(r"\d+", axes)))
            for kind, axes in arrays
        )


def _parsed(text: str) -> dict[str, dict[str, _Instruction]]:
    pattern = r"^ +(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\(([^)]*)\)(.*)$"
    return {
        name: {
            own: _Instruction(shape, operation, re.findall(r"%[\w.-]+", operands), attributes)
            for own, shape, operation, operands, attributes in re.findall(pattern, body, re.M)
        }
        for name, body in re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S)
    }


def _update(fusion: dict[str, _Instruction]) -> int | None:
    """The bytes that a fusion writes, if it ends by writing them into a larger array."""
    *_, last = fusion.values()
    while last.operation == "bitcast":
        last = fusion[last.operands[0]]
    return fusion[last.operands[1]].size if last.operation == "dynamic-update-slice" else None


def _counts(module: dict[str, dict[str, _Instruction]], name: str = "ENTRY") -> Counter[str]:
    """A loop whose length the data decide counts once, and as a round trip to the host."""
    total: Counter[str] = Counter()
    for own in module[name].values():
        called = [c for c in re.findall(r"%[\w.-]+", own.attributes) if c in module]
        if own.operation == "while":
            known = re.search(r'"known_trip_count":\{"n":"(\d+)', own.attributes)
            body = _counts(module, re.findall(r"body=(%[\w.-]+)", own.attributes)[0])
            total += Counter({key: n * int(known[1] if known else 1) for key, n in body.items()})
            total["trips"] += known is None
        elif own.operation in ("call", "conditional"):
            total += max((_counts(module, c) for c in called), key=lambda c: c["launches"])
            total["trips"] += own.operation == "conditional"
        elif not _NO_KERNEL.fullmatch(own.operation):
            inside = {i.operation for c in called for i in module[c].values()} | {own.operation}
            read, written = sorted(module[name][o].size for o in own.operands), own.size
            update = _update(module[called[0]]) if own.operation == "fusion" else None
            if update is not None and written in read:  # that operand is updated in place
                read.remove(written)
                written = update
            if inside & {"gather", "dynamic-slice"}:  # of which only a part is read
                read = [min(size, 2 * written) for size in read]
            total.update(launches=1, bytes=sum(read) + written)
    return total


def _show(title: str, function: Callable[..., Any], *arguments: Any, per: int = 1) -> int:
    """Compile for the card and print the counts, `per` sweeps. Returns the peak memory."""
    info = " ".join(f"{key}: {value}" for key, value in _H100.items())
    config = f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {info} }}'
    try:
        (card,) = topologies.get_topology_desc(
            "", "cuda", target_config=config, topology="1x1x1"
        ).devices
    except (NotImplementedError, RuntimeError) as error:
        raise Missing('it needs XLA\'s GPU compiler: pip install "jax[cuda13]>=0.11"') from error
    sharding = jax.sharding.SingleDeviceSharding(card)
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding),
        jax.eval_shape(lambda: arguments),
    )
    compiled = jax.jit(function, compiler_options=device.GPU_OPTIONS).lower(*shapes).compile()
    counts, memory = _counts(_parsed(compiled.as_text())), compiled.memory_analysis()
    peak = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    print(
        f"{title}: {counts['launches'] / per:,.0f} launches, {counts['bytes'] / per / 1e9:.3g} GB, "
        f"{counts['trips'] / per:.2g} round trips; peak {peak / 1e6:,.0f} MB",
        end="",
    )
    return peak


def _sweeps(job: Job) -> None:
    problem = job.problem()
    lanes = job.chains // -(-job.chains // problem.most_lanes)
    kernel, model, state, words = job.arguments(problem, lanes)
    room, span = driver._room(kernel, state), np.zeros(4, np.int32)

    def sweeps(*arguments: Any) -> Any:
        return driver.sweeps(kernel, room, *arguments)

    _show(f"{job}, a sweep of {lanes:,}", sweeps, model, state, words, span, per=kernel.period)
    print(f", of {problem.batch_bytes(lanes) / 1e6:,.0f} allowed for", flush=True)
    if job == MILLION:
        bound, natural = problem.bound, np.zeros((problem.mixture.width, 32))
        search = bound.family, bound.blocks, bound.n, np.zeros(2, int), natural, np.arange(32)
        _show(f"  the variational search, {bound.size:,} rows", variational._softmax_pass, *search)
        _show("\n  its first labels", starts.likeliest_partition.__wrapped__, model, state.stats)
        print()


def _urns() -> None:
    n = URNS["num_draws"]
    size = urn._PIECE["gpu"] // (2 * n)

    def piece(key: Any, concentrations: Any) -> Any:
        return urn._urns(key, dist.Normal(), 0.3, None, None, 0, concentrations, {}, n)

    _show(f"{size:,} urns of {n:,} draws", piece, jax.random.key(0), np.ones(size))
    print(f", of {urn._WORKING_COPIES * size * 2 * n * 4 / 1e6:,.0f} allowed for")


def _all() -> None:
    jax.config.update("jax_platforms", "cpu")
    with device.wide(True):
        _urns()
        with jax.enable_x64(True):
            for job in JOBS[:-1] + _COUNTED_ONLY:
                _sweeps(job)


def launches() -> None:
    """Launches, bytes, round trips and peak memory, beside the memory that the guards allow for.

    Then the waits in the start of a large slice fit, with the bytes that they fetch.
    """
    isolated(_all, cores=64)
    for where, own in zip(("card", "CPU"), isolated(waits.start, MILLION, cores=64), strict=True):
        print(
            f"{MILLION}, the start's waits for the {where}: {len(own):,}, {sum(own) / 1e6:,.1f} MB"
        )
