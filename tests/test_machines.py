"""Shared machines: control groups, many cores, NFS, and file systems without locks."""

import errno
import math
import os
import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

from dpjax.app.configs.config import parse_config, read_config
from dpjax.app.runs import locks, runner
from dpjax.app.runs.plan import make_parts, make_runs
from dpjax.app.runs.resumable import Resumable
from dpjax.core import cgroups, device, machine, placement

V2 = "30 23 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """33 25 0:29 {0} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
34 25 0:30 {0} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
35 25 0:31 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
36 25 0:32 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""
NO_LIMIT = 2**63 - 4096
GROUPS = {
    "none": ("", "", {}, math.inf, math.inf),
    "v2 without limits": (
        "0::/user",
        V2.format("/"),
        {"user/memory.max": "max", "user/cpu.max": "max 100000"},
        math.inf,
        math.inf,
    ),
    "v2 under Slurm": (
        "0::/job_7/step_0/task_1",
        V2.format("/"),
        {
            "job_7/memory.max": 8000,
            "job_7/cpu.max": "250000 100000",
            "job_7/step_0/memory.max": 9000,
            "job_7/step_0/task_1/memory.max": "max",
            "job_8/memory.max": 1,
        },
        8000,
        2.5,
    ),
    "v2 in a container": ("0::/", V2.format("/"), {"memory.high": 70, "cpu.max": "5 10"}, 70, 0.5),
    "v1 under Slurm": (
        "5:memory:/slurm/job_7/step_0\n4:cpuset:/other\n3:cpu,cpuacct:/slurm\n0::/",
        V1.format("/"),
        {
            "memory/slurm/job_7/memory.limit_in_bytes": 8000,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
            "cpu,cpuacct/slurm/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/slurm/cpu.cfs_period_us": 100000,
        },
        8000,
        math.inf,
    ),
    "v1 in a container": (
        "5:memory:/docker/ab/inner\n3:cpu,cpuacct:/docker/ab",
        V1.format("/docker/ab"),
        {
            "memory/memory.limit_in_bytes": 600,
            "memory/inner/memory.limit_in_bytes": 500,
            "cpu,cpuacct/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
        500,
        3,
    ),
}


@pytest.mark.parametrize("name", GROUPS)
def test_control_groups(tmp_path, name):
    own, mounts, limits, memory, cores = GROUPS[name]
    texts = {f"sys/fs/cgroup/{path}": value for path, value in limits.items()}
    texts |= {"proc/self/cgroup": own, "proc/self/mountinfo": mounts} if own else {}
    for path, text in texts.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert (cgroups.memory_limit(tmp_path), cgroups.cpu_limit(tmp_path)) == (memory, cores)


def test_the_machine_keeps_to_its_limits(monkeypatch):
    monkeypatch.setattr(machine, "_memory_limit", lambda: 1_000)
    monkeypatch.setattr(machine, "_cpu_limit", lambda: 0.5)
    assert machine.host_memory_bytes() == 1_000
    assert machine.num_cores() == 1


def planned(**settings):
    parts = make_parts(parse_config({"concentration": 1.0} | settings, Path()))
    return parts[0], make_runs(parts)[0]


def test_many_cores_refuse_nothing_that_fits(monkeypatch):
    def plan(chains):
        with device.wide(False):
            run = planned(method="slice", num_chains=chains, num_samples=1)[1]
            return run, run.memory()[1]

    each = plan(1)[0].problem.lane_bytes
    monkeypatch.setattr(machine, "num_cores", lambda: 128)
    monkeypatch.setattr(machine, "host_memory_bytes", lambda: 10 * each)
    assert plan(4)[1] == 4 * each
    assert 4 * each < plan(16)[1] <= 8 * each  # the other batches wait their turn
    monkeypatch.setattr(machine, "host_memory_bytes", lambda: each)
    with pytest.raises(ValueError, match=r"use fewer rows or columns$"):
        plan(1)
    assert len(set(machine.in_threads(lambda _: threading.get_ident(), range(99), 2))) <= 2


def test_the_slurm_job_gives_every_gpu_a_full_batch(monkeypatch, tmp_path):
    script = (ROOT / "configs/sweep.slurm").read_text()
    asked = dict(re.findall(r"#SBATCH --([\w-]+)=(\S+)", script))
    assert {"cpus-per-task", "mem", "time"} <= set(asked)
    gpus = int(asked["nodes"]) * int(asked["gpus-per-node"])
    cards = placement.Placement("gpu", "a small card", gpus, 12 * 10**9)
    monkeypatch.setattr(placement, "gpu", lambda reason="": cards)
    monkeypatch.setattr("dpjax.engine.run.Run._generators", lambda _, use, chains: chains)
    monkeypatch.setattr("dpjax.engine.run.lane_words", lambda chains: np.zeros((2, len(chains))))
    monkeypatch.setattr("dpjax.app.runs.resumable.Checkpoints", lambda batch, *_: batch.num_chains)
    parts = make_parts(read_config(ROOT / re.search(r"configs/\w+\.toml", script)[0]))
    with device.wide(True):
        runs = make_runs(parts)
        jobs = [Resumable(part, run, tmp_path) for part, run in zip(parts, runs, strict=True)]
        (wave,) = runner._waves(list(enumerate(jobs)), gpus)
    assert [chains for _, job in wave for chains in job.checkpoints] == [16_384] * gpus
    assert 4 * sum(run.memory()[0] for run in runs) < int(asked["mem"].rstrip("G")) * 2**30


@pytest.fixture
def nfs(monkeypatch, tmp_path):
    """An NFS client that remembers each missing name until the folder around it is opened.

    Returns a list of what another machine does: one thing in each wait.
    """
    missing, elsewhere, stat, scandir, read = set(), [], os.stat, os.scandir, Path.read_bytes

    def look_up(path):
        path = Path(path)
        for step in (*path.parents[::-1], path):
            if step.is_relative_to(tmp_path) and (step in missing or not os.access(step, os.F_OK)):
                missing.add(step)
                raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
        return path

    def open_folder(path):
        missing.difference_update({name for name in missing if name.parent == look_up(path)})
        return scandir(look_up(path))

    def wait(_):
        assert elsewhere, "it waited for a file that was there"
        remembered = set(missing)
        missing.clear()
        with monkeypatch.context() as other:
            other.setattr(os, "stat", stat)
            elsewhere.pop(0)()
        missing.update(remembered)

    monkeypatch.setattr(os, "stat", lambda path, **options: stat(look_up(path), **options))
    monkeypatch.setattr(os, "scandir", open_folder)
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(look_up(path)))
    monkeypatch.setattr(time, "sleep", wait)
    return elsewhere


def test_waits_see_files_from_other_machines_at_once(tmp_path, request):
    here, there = (Resumable(*planned(num_chains=1, num_samples=20), tmp_path) for _ in range(2))
    batch, elsewhere = there.run.batches[0], request.getfixturevalue("nfs")

    def finish_batch():
        batch.kernel, batch.state = there.run.problem.kernel(8), np.zeros(1)
        batch.num_done = there.run.schedule.num_sweeps
        there.checkpoints[0].save(0)

    elsewhere.append(finish_batch)
    here.run.fits = lambda: exec("raise StopIteration")
    with pytest.raises(StopIteration):
        here.conclude({})
    elsewhere.append(lambda: (there.folder / "length.json").write_text("40"))
    assert not here.await_verdict()
    elsewhere.append(there.result_path.touch)
    assert here.await_verdict()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_locks_without_flock(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with monkeypatch.context() as patch, locks.locked(tmp_path, 1):
        patch.setattr(locks, "_PATIENCE_SECONDS", 0)
        with pytest.raises(RuntimeError, match="another dpjax process"), locks.locked(tmp_path):
            pass
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 0.5)
    with locks.locked(tmp_path, 1):
        left = (tmp_path / ".lease-1").read_text()
    for rank in (0, 1):  # what a job leaves that is killed on other nodes
        (tmp_path / f".lease-{rank}").write_text(left.replace(os.uname().nodename, "other-node"))
    with locks.locked(tmp_path):
        assert not (tmp_path / ".lease-1").exists()
    assert not list(tmp_path.glob(".lease*"))
