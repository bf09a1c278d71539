import errno
import os
import random
import shutil
import signal
import time

import probes
import pytest
from helpers import assert_same_log, quick, same_weights, stop_at, train

import dqnx
from dqnx.storage import checkpoint
from dqnx.storage.folder import RunFolder

BUSY = {"eval_every": 1500, "eval_episodes": 2, "eval_max_steps": 100, "log_every": 300}


def resume(folder, **options):
    return dqnx.resume(folder, progress=False, **options)


@pytest.mark.parametrize("env", ["CartPole-v1", "LunarLander-v3", "Taxi-v4", probes.JaxCoin])
@pytest.mark.slow
def test_a_stop_changes_nothing(env, tmp_path, caplog):
    settings = BUSY | {"steps": 3000, "buffer_size": 700, "frame_stack": 2}
    whole = train(env, **settings)
    train(env, **settings, out=tmp_path, callback=stop_at(900))
    resume(tmp_path, env=env, callback=stop_at(2100))
    resumed = resume(tmp_path, env=env)
    assert same_weights(whole.last, resumed.last) and same_weights(whole.agent, resumed.agent)
    assert_same_log(whole.metrics, resumed.metrics)
    assert "truncated" not in caplog.text


def test_extending_a_run_restarts_no_schedule(tmp_path):
    settings = {"epsilon_end": 0.1, "log_every": 100}
    quick("CartPole-v1", **settings, steps=333, out=tmp_path)
    run = resume(tmp_path, steps=2000)
    assert run.metrics["epsilon"][run.metrics["step"] == 500] == pytest.approx(0.55)
    assert same_weights(run.last, quick("CartPole-v1", **settings, steps=2000).last)
    assert resume(tmp_path).steps == 2000
    with pytest.raises(dqnx.InputError, match="already has 2,000"):
        resume(tmp_path, steps=1000)


@pytest.mark.slow
def test_real_processes_killed_at_random_moments(start, tmp_path):
    settings = BUSY | {"steps": 40_000, "checkpoint_every": 500, "buffer_size": 3000}
    whole = train("LunarLander-v3", **settings)
    flags = [f"--{name}={value}" for name, value in settings.items()]
    words, folder = ["train", "LunarLander-v3", "--out", "run", *flags], RunFolder(tmp_path / "run")
    moments = random.Random(0)
    for number in [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
        goal = len(folder.read_log()[0]["step"]) + moments.randint(2, 8)
        process, words = start(*words), ["resume", "run"]
        while len(folder.read_log()[0]["step"]) < goal and process.poll() is None:
            time.sleep(0.005)
        time.sleep(moments.random() / 20)
        process.send_signal(number)
        assert process.wait() == (-number if number == signal.SIGKILL else 130)
    assert start(*words).wait() == 0
    assert same_weights(dqnx.load(folder.last), whole.last)
    assert same_weights(dqnx.load(folder.path), whole.agent)
    assert_same_log(folder.read_log()[0], whole.metrics)


def test_ctrl_c_without_a_folder_keeps_the_agent():
    with pytest.raises(KeyboardInterrupt) as caught:
        quick("CartPole-v1", callback=lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert caught.value.run.last.step == 2000


def test_an_exception_in_the_env_loses_no_step(tmp_path):
    with pytest.raises(RuntimeError, match="the simulator broke"):
        train(lambda: probes.Faulty("raise", at=100), steps=2000, eval_every=0, out=tmp_path)
    assert dqnx.load(tmp_path).step == 99 * 8
    run = resume(tmp_path, env=lambda: probes.Faulty(None))
    assert same_weights(run.last, train(lambda: probes.Faulty(None), steps=2000, eval_every=0).last)


class Unseeded(probes.Probe):
    def move(self, action):
        return probes.ZERO + random.random(), 1, False, False, {}


@pytest.mark.parametrize("env", [Unseeded, probes.Counter()])
def test_episodes_that_cannot_be_rebuilt_end_as_truncated(env, tmp_path, caplog):
    quick(env, steps=100, out=tmp_path)
    assert resume(tmp_path, env=env, steps=200).updates == 192
    assert caplog.text.count("1 open episode ended as truncated") == 1


def test_the_best_agent_survives_a_kill_before_the_next_checkpoint(tmp_path):
    rewards = iter([1, 9, 2, 2])

    class Exam(probes.Constant):
        def begin(self):
            self.reward = current[0]
            return super().begin()

    def callback(progress):
        current[0] = next(rewards, 2)
        if progress.steps == 300:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")

    current = [0]
    settings = {"steps": 400, "eval_every": 100, "checkpoint_every": 200, "eval_env": Exam}
    quick(probes.Constant, **settings, out=tmp_path / "run", callback=callback)
    run = resume(tmp_path / "killed", env=probes.Constant, eval_env=Exam)
    assert run.metrics["eval_return"].tolist() == [0, 5, 10, 10]
    assert dqnx.load(tmp_path / "killed").score == run.agent.score == 45


@pytest.fixture(scope="module")
def unbroken():
    return quick("CartPole-v1", steps=600, buffer_size=100).last


@pytest.mark.parametrize("writes", range(8))
def test_a_full_disk_in_mid_write_leaves_a_good_checkpoint(writes, unbroken, tmp_path, monkeypatch):
    quick("CartPole-v1", steps=200, out=tmp_path, buffer_size=100)
    left, fsync = [writes], os.fsync

    def full(descriptor):
        left[0] -= 1
        if left[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    def fill_disk(progress):
        monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(dqnx.RunError, match="No space left"):
        resume(tmp_path, steps=400, callback=fill_disk)
    monkeypatch.undo()
    assert same_weights(resume(tmp_path, steps=600).last, unbroken)


def test_checkpoints_write_only_new_rows_and_drop_old_ones(tmp_path, monkeypatch):
    written, write = [], checkpoint.write_tensors

    def noting(path, kind, tensors, facts):
        written.append(len(tensors["rows"]) if path.name.startswith("records") else 0)
        write(path, kind, tensors, facts)

    monkeypatch.setattr(checkpoint, "write_tensors", noting)
    quick("CartPole-v1", steps=1600, checkpoint_every=160, buffer_size=320, out=tmp_path)
    assert sum(written) == 1600
    assert len(list(tmp_path.glob("state/records-*"))) == 2


def test_two_processes_cannot_write_one_folder(start, tmp_path):
    def callback(progress):
        other = start("resume", tmp_path / "run")
        assert other.wait() == 2
        refusals.append(other.stderr.read())

    refusals = []
    quick("CartPole-v1", steps=32, out=tmp_path / "run", callback=callback)
    assert "Another process is writing" in refusals[0]


def test_a_folder_that_holds_a_run_is_never_overwritten(tmp_path):
    quick("CartPole-v1", steps=32, out=tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(dqnx.InputError, match="already holds a run"):
        quick("CartPole-v1", out=tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
