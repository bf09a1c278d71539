"""Whatever goes wrong around a run, its weights go on and the user's files stay."""

import enum
import errno
import os
import shutil
import signal
import stat

import numpy as np
import probes
import psutil
import pytest
from helpers import quick, same_weights

import dqnx
from dqnx.run import recorder
from dqnx.storage import metrics
from dqnx.storage.folder import RunFolder
from dqnx.xla import memory, runtime

LOGGED = {"steps": 200, "log_every": 50}


def resume(folder, **options):
    return dqnx.resume(folder, progress=False, **options)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*.*")}


def test_a_run_without_its_state_is_left_alone(tmp_path):
    run = quick("CartPole-v1", **LOGGED, out=tmp_path)
    shutil.rmtree(tmp_path / "state")
    before = contents(tmp_path)
    with pytest.raises(dqnx.InputError, match="--init"):
        resume(run, steps=400)
    assert contents(tmp_path) == before


def test_a_refused_run_removes_only_what_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_left_in_containers", lambda: [10**9])  # on a machine of any size
    quick("CartPole-v1", steps=32).last.save(tmp_path / "init.safetensors")
    before = contents(tmp_path)
    with pytest.raises(dqnx.InputError, match="cannot fit in memory"):
        quick("CartPole-v1", init=tmp_path / "init.safetensors", out=tmp_path, buffer_size=1e9)
    with pytest.raises(dqnx.InputError, match="for its own"):
        quick("CartPole-v1", out=tmp_path)
    assert contents(tmp_path) == before


def with_commas(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(), [50, 100, 150, 200]),
        (lambda text: with_commas(text) + ";;;\n\n", [50, 100, 150, 200]),
        (lambda text: "My run\n\n" + text.replace("\n", ",note\n"), [50, 100, 150, 200]),
        (lambda text: text.replace("\n100,", '\n\n"100",'), [50, 100, 150, 200]),
        (lambda text: text.replace("\n100,", "\n99,7100,"), [50, 150, 200]),
        (lambda text: text[:-30], [50, 100, 150]),
        (lambda text: None, []),
    ],
)
def test_only_rows_that_are_gone_are_missing_after_a_resume(change, kept, tmp_path):
    before = quick("CartPole-v1", **LOGGED, out=tmp_path).metrics
    log = tmp_path / "metrics.csv"
    text = change(log.read_text())
    log.write_bytes(text.encode()) if text else log.unlink()
    run = resume(tmp_path, steps=250)
    assert run.metrics["step"].tolist() == [*kept, 250]
    old = np.isin(before["step"], kept)
    np.testing.assert_allclose(run.metrics["epsilon"][:-1], before["epsilon"][old])
    assert same_weights(run.last, quick("CartPole-v1", steps=250).last)
    if text and ("note" in text or len(kept) < 4):
        assert (tmp_path / "metrics.1.csv").read_bytes() == text.encode()


def test_a_log_lacks_a_column_that_came_later():
    columns, whole = metrics.read_columns(["step,episodes,loss\n", "8,1,0.5\n"])
    assert whole and columns["loss"] == 0.5 and np.isnan(columns["eval_return"]).all()


def test_a_failed_append_loses_no_row(tmp_path, monkeypatch):
    append = RunFolder.append_row

    def failing(folder, row, names):
        if row["step"] == 100:
            raise OSError(errno.EIO, "Input/output error")
        append(folder, row, names)

    monkeypatch.setattr(RunFolder, "append_row", failing)
    quick("CartPole-v1", **LOGGED, out=tmp_path)
    assert RunFolder(tmp_path).read_log()[0]["step"].tolist() == [50, 100, 150, 200]


class Exam(probes.Constant):
    """Pays a little more at the first evaluation, which no playoff can repeat."""

    pay = 1

    def move(self, action):
        return probes.ZERO, Exam.pay + 1e-9 * self.np_random.random(), True, False, {}


def test_a_failure_after_the_playoff_keeps_the_same_agent(tmp_path, monkeypatch):
    def callback(progress):
        Exam.pay = {100: 2, 200: 1.5}.get(progress.steps, 1)

    def run(out):
        Exam.pay = 3
        settings = {"steps": 400, "eval_every": 100, "checkpoint_every": 100, "eval_env": Exam}
        return quick(probes.Coin, **settings, out=out, callback=callback)

    assert run(tmp_path / "whole").agent.step == 400
    save = recorder.Recorder.save

    def failing(self, last, *rest):
        if last.step == 400:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(self, last, *rest)

    with monkeypatch.context() as patch, pytest.raises(dqnx.RunError, match="still good"):
        patch.setattr(recorder.Recorder, "save", failing)
        run(tmp_path / "broken")
    for name in "broken", "whole":
        again = resume(tmp_path / name, env=probes.Coin, eval_env=Exam)
        assert again.agent.step == dqnx.load(tmp_path / name).step == 400
        assert dqnx.load(RunFolder(tmp_path / name).leader).step == 100


@pytest.mark.parametrize("signals", [1, 2])
@pytest.mark.slow
def test_a_hung_env_still_leaves_a_checkpoint(start, probes_file, tmp_path, signals):
    process = start("train", f"{probes_file}:Faulty", "--env-kwargs", "fault=hang", "--out", "run")
    assert process.stdout.readline() == "hung\n"
    for number in [signal.SIGTERM, signal.SIGINT][:signals]:
        process.send_signal(number)
    assert process.wait(30) == 130
    assert resume(tmp_path / "run", env=lambda **_: probes.Faulty(None), steps=400).steps == 400


def test_a_killed_run_leaves_no_hung_worker(start, probes_file):
    words = ["--env-kwargs", "fault=hang", "--workers", 1, "--eval-every", 0]
    process = start("train", f"{probes_file}:Faulty", *words)
    assert process.stdout.readline() == "hung\n"
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:cpu,memory:/hidden",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_counts(line, folder, names, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    (tmp_path / "membership").write_text(line)
    for name, text in (names[0], "900"), (names[1], "500"), ("memory.stat", f"{names[2]} 100"):
        (tmp_path / folder / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    assert memory.free_bytes() == 500
    with pytest.raises(dqnx.InputError, match="cannot fit in memory"):
        quick("CartPole-v1")


def test_a_half_written_cache_entry_is_dropped(tmp_path):
    from jax._src.lru_cache import LRUCache

    cache = LRUCache(str(tmp_path), max_size=1000)
    cache.put("whole", b"code")
    (tmp_path / "killed-cache").write_bytes(b"co")
    runtime.heal_cache(tmp_path)
    cache.put("killed", b"code")
    assert cache.get("whole") == cache.get("killed") == b"code"


def test_a_mount_that_cannot_sync_a_folder_trains(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    quick("CartPole-v1", steps=32, out=tmp_path)
    assert resume(tmp_path, steps=64).steps == 64


def test_stored_arguments_come_back_equal_or_are_asked_for(tmp_path):
    seen, mode = [], enum.IntEnum("Mode", "EASY").EASY

    def make(**kwargs):
        seen.append(kwargs)
        return probes.Constant()

    data = {"goal": (2, 2), "walls": [(0, 1.5)], "map": {"size": (), "name": None}}
    objects = {"mode": mode, "by_row": {1: "a"}}
    quick(make, env_kwargs=data | objects, steps=32, out=tmp_path)
    with pytest.raises(dqnx.InputError, match=r"env_kwargs=\{by_row\}"):
        dqnx.evaluate(tmp_path, make, env_kwargs={"mode": mode})
    dqnx.evaluate(tmp_path, make, env_kwargs=objects, episodes=1)
    resume(tmp_path, env=make, env_kwargs=objects, steps=64)
    assert all(repr(kwargs) == repr(data | objects) for kwargs in seen)


def test_a_report_takes_a_run_and_passes_over_foreign_files(tmp_path, caplog):
    run = quick("CartPole-v1", **LOGGED, out=tmp_path / "ours")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "run.json").write_text("[1]")
    for source in run, tmp_path:
        assert "CartPole-v1" in dqnx.report(source, out=tmp_path / "page.html").read_text()
    assert "Left out of the report" in caplog.text
    with pytest.raises(dqnx.InputError, match="without out="):
        resume(quick("CartPole-v1", steps=32))
