"""Compiled programs that are kept on disk: never stale, never another user's, and never needed."""

import json
import os
import subprocess
import sys
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import ROOT

import dpjax
from dpjax.core import cache, device, fingerprint, machine, programs, special
from dpjax.families import host

posix = pytest.mark.skipif(os.name != "posix", reason="it is about owners and modes")
X = np.array([0.5, 3.0, 40.0], np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    return cache.folder()


@pytest.fixture
def compilations(monkeypatch):
    """The names of the programs that were compiled to be kept."""
    names, compiled = [], programs.Program._compiled

    def noted(self, *arguments):
        names.append(self._function.__name__)
        return compiled(self, *arguments)

    monkeypatch.setattr(programs.Program, "_compiled", noted)
    return names


def anew(*arguments, function=special.half_step_ratio_squared, **options):
    """A call as in a new process, with nothing in memory."""
    return np.asarray(device.tuned_jit(function, **options)(*arguments))


def test_a_program_is_compiled_once_for_each_form(folder, compilations):
    def calls():
        yield from (anew(X), anew(X[:2]), anew(np.float32(2)), anew(2.0))
        for setting in (jax.enable_x64(True), device.wide(True), jax.numpy_rank_promotion("warn")):
            with setting:
                yield anew(X)

    first, second = list(calls()), list(calls())
    assert len(compilations) == len(list(folder.iterdir())) == 7
    np.testing.assert_equal(second, first)
    np.testing.assert_equal(anew(X + 1), jax.jit(special.half_step_ratio_squared)(X + 1))
    assert len(compilations) == 7


def test_flags_processors_and_sources_have_their_own(folder, compilations, monkeypatch):
    anew(X)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX2")
    anew(X)
    monkeypatch.setattr(programs, "_processor", lambda: "another")
    anew(X)
    monkeypatch.setattr(fingerprint, "_files", lambda: b"edited")
    anew(X)
    monkeypatch.setattr(jax, "__version__", "9")
    anew(X)
    assert len(compilations) == 5


def test_patched_code_is_never_stale(folder, monkeypatch):
    key = fingerprint.of(dpjax.Poisson).key
    with monkeypatch.context() as patch:
        patch.setattr(special, "_ROOT_HALF_BITS", 0)  # behind a method, a jit and a custom_jvp
        assert fingerprint.of(dpjax.Poisson).key != key
    assert fingerprint.of(dpjax.Poisson).key == key

    function = special.log_gamma.__wrapped__
    right = anew(X, function=function)
    monkeypatch.setattr(special, "_HALF_LOG_TWO_PI", special._HALF_LOG_TWO_PI + 1)
    np.testing.assert_allclose(anew(X, function=function), right + 1, 1e-5)
    monkeypatch.setattr(special, "_stirling_tail", lambda y: 2)
    np.testing.assert_allclose(anew(X, function=function), right + 3, atol=0.02)
    assert len(list(folder.iterdir())) == 2


def test_defining_a_family_leaves_the_keys_of_others_alone():
    key = fingerprint.of(dpjax.Poisson).key

    class Unused(dpjax.Binomial):
        pass

    assert fingerprint.of(dpjax.Poisson).key == key


def test_a_users_code_and_numbers_are_not_kept(folder):
    class Shifted(dpjax.Poisson):
        def log_base(self, x):
            return x[0] + secret

    class Prior(dist.Gamma):
        pass

    secret = 7.0
    assert host.log_base(Shifted(), np.ones((1, 1))) == 8
    assert anew(X, function=lambda x: x + secret)[0] == 7.5
    rising = anew(X, 1.0, function=special.log_rising.__wrapped__, static_argnums=1)
    np.testing.assert_allclose(rising, np.log(X), 1e-4)
    assert list(folder.iterdir()) == []
    with pytest.raises(fingerprint.Foreign):
        fingerprint.of(jax.tree.map(lambda _: None, dpjax.PitmanYor(Prior(2.0, 4.0))))


@pytest.mark.parametrize("fault", ["cut", "flipped", "renamed", "unloadable"])
def test_a_damaged_program_is_replaced(folder, compilations, fault):
    anew(X[:2])
    (other,), right = list(folder.iterdir()), anew(X)
    (path,) = set(folder.iterdir()) - {other}
    content = path.read_bytes()
    if fault == "unloadable":
        cache.write(path.stem, b"nonsense")
    else:
        flipped = content[:99] + bytes([content[99] ^ 1]) + content[100:]
        path.write_bytes({"cut": content[:-9], "flipped": flipped}.get(fault, other.read_bytes()))
    np.testing.assert_equal([anew(X), anew(X)], [right, right])
    assert len(compilations) == 3


@posix
def test_nothing_is_read_that_others_could_have_written(folder, monkeypatch):
    cache.write("key", b"code")
    (path,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    for shared, mode in ((path, 0o620), (path, 0o602), (folder, 0o770), (folder, 0o1777)):
        assert cache.read("key") == b"code"
        shared.chmod(mode)
        assert cache.read("key") is None
        shared.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert cache.read("key") is cache.folder() is None


def test_a_folder_that_is_off_or_unusable_changes_no_result(folder, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    right = anew(X)
    (kept,) = folder.iterdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "replace", full)
    monkeypatch.setattr(type(kept), "replace", full)
    np.testing.assert_equal(anew(X[:2]), right[:2])
    for value in ("off", str(kept)):
        monkeypatch.setenv(cache.VARIABLE, value)
        np.testing.assert_equal(anew(X), right)
    assert sorted(tmp_path.rglob("*")) == [folder, kept]


def test_the_longest_unused_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 3_500)
    (folder / "notes.txt").write_bytes(bytes(9_000))
    for age, key in enumerate("cba"):
        cache.write(key, bytes(1_000))
        os.utime(folder / f"{key}.program", (1e9 - age,) * 2)
    cache.read("a")
    cache.write("d", bytes(1_000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_writers_and_readers_at_once(folder, compilations):
    def work(index):
        cache.write("key", bytes([index]) * 200_000)
        return len(set(cache.read("key"))), float(program(X)[0])

    program = device.tuned_jit(special.half_step_ratio_squared)
    assert set(machine.in_threads(work, range(16), 8)) == {(1, anew(X)[0])}
    assert len(compilations) == 1


def test_it_is_jit_in_every_other_way(folder):
    program = device.tuned_jit(special.half_step_ratio_squared)
    np.testing.assert_allclose(jax.jit(jax.vmap(program))(X), anew(X), 1e-6)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        program(jnp.array([-3.75]))


_IN_A_NEW_PROCESS = """
import hashlib, json, jax, numpy as np
before, compiled, key = dict(jax.config.values), [], jax.random.key(0)
import dpjax
from dpjax.core import device
def note(event, seconds, fun_name="", **_):
    compiled.extend([fun_name] * event.endswith("jaxpr_to_mlir_module_duration"))
jax.monitoring.register_event_duration_secs_listener(note)
{}
assert all(jax.config.values[name] == value for name, value in before.items())
digest = hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in jax.tree.leaves(result)))
print(json.dumps(dict(result=digest.hexdigest(), compiled=" ".join(compiled))))
"""
_URNS = """
import numpyro.distributions as dist
result = dpjax.simulate_urns(key, 5.0, dist.Normal(9.0, 0.1), num_draws=9, num_urns=2)
"""


def elsewhere(code, **variables):
    usual = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, "-W", "ignore", "-c", _IN_A_NEW_PROCESS.format(code)]
    return json.loads(subprocess.check_output(command, env=usual | variables, cwd=ROOT))


def test_numpyro_may_order_its_arguments_differently_in_another_process(folder, monkeypatch):
    """Its pytrees follow the order of a set. Read in the wrong one, this would be N(0.1, 9)."""
    from dpjax.process import urn

    for order in (("loc", "scale"), ("scale", "loc")):
        monkeypatch.setattr(dist.Normal, "gather_pytree_data_fields", lambda: order)
        monkeypatch.setattr(urn, "_many_urns", device.tuned_jit(urn._urns, static_argnums=8))
        base = dist.Normal(9.0, 0.1)
        assert jax.tree.leaves(base) == [getattr(base, name) for name in order]
        urns = dpjax.simulate_urns(jax.random.key(0), 5.0, base, num_draws=9, num_urns=2)
        np.testing.assert_allclose(urns.values, 9, atol=0.5)
    assert len(list(folder.iterdir())) == 1


def test_a_new_process_repeats_a_fit_without_compiling(folder):
    code = """
import pandas
values = np.random.default_rng(0).normal(size={})
table = pandas.DataFrame(dict(PRIVATE=values))
fit = dpjax.fit_mixture(key, table, num_chains=2, num_warmup=8, num_samples=16)
result = dict(fit.samples), fit.partition(), fit.log_density(table)
"""
    first, second = (elsewhere(code.format(150), PYTHONHASHSEED=seed) for seed in "12")
    assert "sweeps" in first["compiled"]
    assert (second["compiled"], second["result"]) == ("", first["result"])
    assert elsewhere(code.format(400))["compiled"] == ""
    for path in folder.iterdir():
        content = zlib.decompress(cache.read(path.stem))
        assert b"PRIVATE" not in content


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "fit_mixture(key, x, method='slice', concentration=dist.Gamma(2.0, 4.0), **short)",
        "fit_mixture(key, np.where(np.eye(60, 2), np.nan, x), **short)",
        "fit_growth(key, *dpjax.simulate_growth(key, 20)[:3], **short)",
    ],
    ids=["slice", "missing", "growth"],
)
def test_draws_are_the_same_without_kept_programs(folder, call):
    code = f"""
import numpyro.distributions as dist
x, short = np.random.default_rng(0).normal(size=(60, 2)), dict(num_warmup=8, num_samples=16)
result = dict(dpjax.{call}.samples)
"""
    first, second = (elsewhere(code, PYTHONHASHSEED=seed) for seed in "16")
    assert first["result"] == second["result"] == elsewhere(code, DPJAX_CACHE_DIR="off")["result"]
    assert "sweeps" in first["compiled"]
    assert "sweeps" not in second["compiled"]


@pytest.mark.slow
def test_beside_the_cache_of_jax(folder, tmp_path):
    """What JAX's cache gave cannot be stored again: it would fail when it is next run."""
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "PYTHONHASHSEED": "1"}
    own["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    first, (path,) = elsewhere(_URNS, **own), folder.iterdir()
    path.unlink()
    assert [elsewhere(_URNS, **own)["result"] for _ in range(2)] == [first["result"]] * 2


@pytest.mark.slow
def test_a_program_that_calls_lapack_loads(folder):
    code = """
result = device.tuned_jit(jax.numpy.linalg.cholesky.__wrapped__)(np.eye(20) + 1)
"""
    first, second = elsewhere(code), elsewhere(code)
    assert len(list(folder.iterdir())) == 1
    assert first["result"] == second["result"]
