"""Runs and sweeps on a Ray cluster, and what happens when a node is lost."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import quick, same_weights, stop_at

import dqnx
from dqnx.envs.gym_pool import GymPool
from dqnx.envs.rebuilding import RETRIES, RebuildingWorker
from dqnx.envs.serving import Server, WorkerDied
from dqnx.envs.sources import open_source
from dqnx.envs.workers import WorkerPool, split
from dqnx.replay.flags import ENDED

CORRIDOR = "dqnx/Corridor-v0"
TOKEN = secrets.token_hex()  # A process keeps the first token that its Ray has read.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def two_nodes():
    """A head and a second node on loopback, with one CPU each."""
    with pytest.MonkeyPatch.context() as patch:
        yield from _two_nodes(patch)


def _two_nodes(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Stops this process's Ray from looking for this machine's outward address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    port, nodes = free_port(), []
    shared = ["--block", "--num-cpus=1", "--disable-usage-stats"]
    shared.append("--object-store-memory=100000000")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
        # Without this file in its home, the head asks cloud metadata services where it is running,
        # even with usage statistics off.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        # Ray would swap 127.0.0.1 for the outward address, so the nodes take other loopback ones.
        second = [f"--address=127.0.0.2:{port}", "--node-ip-address=127.0.0.3"]
        head = [
            "--head",
            "--node-ip-address=127.0.0.2",
            f"--port={port}",
            "--include-dashboard=false",
            f"--temp-dir={scratch}",
        ]
        try:
            for name, flags in ("head", head), ("second", second):
                command = [sys.executable, "-m", "ray.scripts.scripts", "start", *shared, *flags]
                env = os.environ | {"NODE": name, "HOME": scratch, "PYTHONUNBUFFERED": "1"}
                env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
                nodes.append(
                    subprocess.Popen(command, env=env, cwd=scratch, stdout=subprocess.PIPE)
                )
                assert any(b"Ray runtime started" in line for line in nodes[-1].stdout)
            yield f"127.0.0.2:{port}", nodes[1]
        finally:
            for node in nodes:
                kill_tree(node)
                node.stdout.close()


@pytest.fixture
def cluster():
    with two_nodes() as nodes:
        yield nodes


@pytest.mark.slow
def test_a_ray_sweep_outlives_a_node(cluster, tmp_path):
    address, second = cluster
    busy = tmp_path / "the second node has a job"

    def env():
        import gymnasium

        if os.environ.get("NODE") == "second":
            busy.touch()
            time.sleep(120)
        return gymnasium.make(CORRIDOR)

    def kill_when_busy():
        deadline = time.monotonic() + 120
        while not busy.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        kill_tree(second)

    killer = threading.Thread(target=kill_when_busy)
    killer.start()
    result = dqnx.sweep(env, preset="textbook", seeds=3, ray=address, out=tmp_path / "sweep")
    killer.join()
    assert busy.exists() and not result.failures and result.rows[0].scores == (7, 7, 7)
    assert dqnx.resume(tmp_path / "sweep/env/default/seed-2", env=env, episodes=310).episodes == 310


@pytest.mark.parametrize("command", ["sweep", "train"])
def test_an_absent_cluster_is_refused_quickly(cli, command):
    status, _, errors = cli(command, CORRIDOR, "--out", "s", "--ray", f"127.0.0.1:{free_port()}")
    assert status == 2 and "No Ray cluster answers" in errors


@pytest.mark.slow
def test_a_run_outlives_a_node_and_resumes_with_or_without_its_cluster(cluster, tmp_path, caplog):
    address, second = cluster
    out = tmp_path / "run"

    def env():
        import gymnasium

        (tmp_path / f"{os.environ.get('NODE')} {os.getpid()}").touch()
        return gymnasium.make("CartPole-v1")

    def made_on(node):
        return len(list(tmp_path.glob(f"{node} *")))

    def kill_and_stop(progress):
        if progress.steps == 300:
            assert (made_on("head"), made_on("second")) == (2, 2)
            kill_tree(second)
        return progress.steps == 600

    settings = {"steps": 900, "num_envs": 4, "log_every": 100, "eval_every": 200}
    settings["eval_episodes"] = 2
    whole = quick("CartPole-v1", **settings)
    quick(env, **settings, out=out, callback=stop_at(100))
    again = {"env": env, "progress": False}
    dqnx.resume(out, **again, workers=2, ray=address, callback=kill_and_stop)
    assert made_on("head") == 4 and "being rebuilt" in caplog.text
    run = dqnx.resume(out, **again, workers=0)
    assert same_weights(run.last, whole.last) and run.agent.score == whole.agent.score


def test_a_cluster_needs_workers_and_an_env_that_can_go_to_them():
    nowhere = f"127.0.0.1:{free_port()}"
    with pytest.raises(dqnx.InputError, match="workers is 0"):
        quick(CORRIDOR, ray=nowhere, workers=0)
    with pytest.raises(dqnx.InputError, match="cannot move to a worker"):
        quick(gym.make(CORRIDOR), ray=nowhere)


def test_workers_are_shared_out_by_cores():
    assert [split(32, cores) for cores in ([1, 1], [24, 8], [1, 1, 1])] == [
        [16, 16],
        [24, 8],
        [11, 10, 11],
    ]


def mortal_pool(make, dies):
    """Three envs behind a worker in this process, which dies at each call that `dies` picks."""
    with open_source(make, {}) as source:
        layout = source.layout(dqnx.Settings())

    class Mortal(Server):
        def send(self, calls):
            self.calls = calls

        def receive(self):
            if dies(self.calls[-1][0]):
                raise WorkerDied("It died.")
            return self.answer(self.calls)

        def end(self, seconds):
            self.close()

    def share(first, count):
        return GymPool([make() for _ in range(count)], layout)

    return WorkerPool(share, [3], lambda: RebuildingWorker(Mortal))


def cartpole():
    return gym.make("CartPole-v1")


def play(pool, rounds):
    seen = [pool.reset_all({0: 0, 1: 1, 2: 2})]
    for time_ in range(rounds):
        seen.append(outcomes := pool.step([1, time_ % 2, None if time_ % 3 else 0]))
        ended = [lane for lane, outcome in enumerate(outcomes) if outcome[2] & ENDED]
        seen += [(pool.final_numbers(lane), pool.reset(lane, time_)) for lane in ended]
    return seen


@pytest.mark.parametrize("period", [3, 4, 7])
def test_a_worker_may_die_at_any_call(period):
    calls = iter(range(10_000))
    mortal = mortal_pool(cartpole, lambda _: next(calls) % period == 0)
    assert play(mortal, 40) == play(mortal_pool(cartpole, lambda _: False), 40)


def test_an_episode_that_strays_when_played_again_is_cut(caplog):
    class Unseeded(gym.Wrapper):
        def reset(self, **_):
            return self.env.reset()

    deaths = []
    pool = mortal_pool(lambda: Unseeded(cartpole()), lambda _: deaths and deaths.pop())
    before = play(pool, 1)[-1]
    deaths.append(True)
    assert pool.step([0, None, None])[0] == (before[0][0], 0, ENDED)
    assert pool.final_numbers(0) == {} and "end as truncated: 3" in caplog.text
    pool.reset_all({0: 0, 1: 0})
    assert [flags for *_, flags in pool.step([0, 0, 0])] == [0, 0, ENDED]


def test_an_env_that_kills_every_worker_ends_the_run():
    with pytest.raises(dqnx.RunError, match=f"So did {RETRIES} more"):
        play(mortal_pool(cartpole, lambda method: method == "step"), 1)
