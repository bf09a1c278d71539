"""Compiled code is shared between runs, and never outlives what it was compiled from."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import close, same_weights, train
from hypothesis import given
from hypothesis import strategies as st

import dqnx
from dqnx.acting.actor import Epsilon
from dqnx.learning.optimizers import Optimizer
from dqnx.settings.schedule import Ramp
from dqnx.xla import dials, programs, shelf
from dqnx.xla.programs import Program

SHORT = {"steps": 512, "eval_every": 0, "net_arch": [8], "buffer_size": 1000}
COUNT_TRACES = """
import dqnx
from dqnx.xla import dials
traces, put_in = [], dials.put_in
dials.put_in = lambda *arguments: traces.append(1) or put_in(*arguments)
run = dqnx.train("CartPole-v1", progress=False, **{settings})
print(len(traces), hash(tuple(run.last.policy.weights[0].tolist())))
"""


@pytest.fixture
def traces(monkeypatch):
    seen, put_in = [], dials.put_in
    monkeypatch.setattr(dials, "put_in", lambda *given: seen.append(1) or put_in(*given))
    return seen


@pytest.fixture
def own_shelf(tmp_path):
    usual = jax.config.values["jax_compilation_cache_dir"]
    jax.jit(abs)(0.0)  # JAX's own cache settles on the usual folder.
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    programs._shared_code.cache_clear()
    yield tmp_path / "dqnx-programs"
    jax.config.update("jax_compilation_cache_dir", usual)


def rate_at(step, rate=0.5):
    programs._shared_code.cache_clear()  # as in a new process
    optimizer = Optimizer("sgd", rate, Ramp(1.0, 0.5, 10), 1e-8, 0.0)
    return float(Program(Optimizer.rate_at, optimizer)(step))


@given(
    ends=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    counts=st.tuples(*[st.integers(0, 2**30)] * 4),
)
def test_a_dial_gives_what_the_constant_would(ends, counts):
    over, after, random_steps, step = counts
    epsilon = Epsilon(Ramp(*ends, over, after), random_steps)
    found = Program(Epsilon.at, epsilon)(np.uint32(step), np.uint32(0))
    close(found, epsilon.at(step, 0), atol=1e-6)


def test_changing_numbers_traces_nothing_and_each_takes_effect(traces):
    settings = SHORT | {"prioritized": True, "max_grad_norm": 0.1, "temperature": 0.1}
    first = train("CartPole-v1", **settings).last
    traces.clear()
    numbers = {"learning_rate": 0.01, "gamma": 0.5, "tau": 0.9, "seed": 7, "averaging": 0.5}
    numbers |= {"epsilon_steps": 10, "learning_starts": 100, "max_grad_norm": 0.01}
    numbers |= {"priority_alpha": 0.1, "target_update_interval": 200, "adam_epsilon": 0.1}
    for name, number in numbers.items():
        assert not same_weights(first, train("CartPole-v1", **settings | {name: number}).last), name
    assert not traces


def test_a_kept_program_is_used_and_a_damaged_one_replaced(own_shelf, traces):
    assert (rate_at(10), rate_at(10, rate=2.0), len(traces)) == (0.25, 1.0, 1)
    (file,) = own_shelf.iterdir()
    for damaged in (b"", file.read_bytes()[:-9], file.read_bytes()[::-1]):
        file.write_bytes(damaged)
        traces.clear()
        assert (rate_at(10), rate_at(0), len(traces)) == (0.25, 0.5, 1)


def test_other_options_or_libraries_get_another_program(own_shelf, traces, monkeypatch):
    rate_at(0)
    with jax.default_matmul_precision("highest"):
        rate_at(0)
    monkeypatch.setattr(jax, "__version__", "99")
    monkeypatch.setattr(shelf, "_installation", shelf._installation.__wrapped__)
    rate_at(0)
    assert len(traces) == 3


def test_nothing_is_kept_once_dqnx_has_been_edited_under_a_process(own_shelf, monkeypatch):
    monkeypatch.setattr(shelf, "_EDITED_AT", [0, *shelf._EDITED_AT[1:]])
    assert rate_at(10) == 0.25 and not own_shelf.exists()


def test_a_program_in_use_follows_the_precision(own_shelf, traces):
    program = Program(Epsilon.at, Epsilon(Ramp(1, 0, 4), 0))
    for precision in ("float32", "bfloat16", "float32"):
        with jax.default_matmul_precision(precision):
            assert program(1, 0) == 0.75
    assert len(traces) == 2


def test_the_least_used_programs_make_room(own_shelf, monkeypatch):
    rate_at(0)
    (old,) = own_shelf.iterdir()
    os.utime(old, (0, 0))
    monkeypatch.setattr(shelf, "SHELF_BYTES", 1.5 * old.stat().st_size)
    rate_at(0.0)
    (kept,) = own_shelf.iterdir()
    assert kept != old
    monkeypatch.setattr(shelf, "SHELF_BYTES", 100)  # One that is too large pushes nothing out.
    rate_at(np.uint32(0))
    assert list(own_shelf.iterdir()) == [kept]


@dataclasses.dataclass(frozen=True)
class OwnRamp(Ramp):
    pass


@pytest.mark.parametrize("own", [rate_at, lambda: 0, OwnRamp(0, 1), OwnRamp(0, 1).at, np.fromiter(
    [rate_at], object)])  # fmt: skip
def test_nothing_that_holds_a_users_code_is_kept(own):
    assert shelf.recipe_of((Epsilon.at, Epsilon(Ramp(0, 1), 0)))
    assert shelf.recipe_of((Epsilon.at, Epsilon(own, 0))) is None


@pytest.mark.slow
def test_a_second_process_traces_nothing_until_dqnx_changes(tmp_path):
    copy = shutil.copytree(Path(dqnx.__file__).parent, tmp_path / "dqnx")

    def run():
        command = [sys.executable, "-c", COUNT_TRACES.format(settings=SHORT)]
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, check=True)
        return [int(word) for word in done.stdout.split()]

    traced, weights = run()
    assert traced and run() == [0, weights]
    file = copy / "learning" / "optimizers.py"
    file.write_text(file.read_text("utf-8").replace("w - rate * d", "w + rate * d"), "utf-8")
    traced_again, other_weights = run()
    assert traced_again == traced and other_weights != weights
