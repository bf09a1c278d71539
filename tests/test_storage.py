import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import probes
import pytest
import safetensors.numpy
from helpers import quick, same_weights, train

import dqnx
from dqnx.storage import files

FIXTURES = Path(__file__).with_name("fixtures") / "format-1"


@pytest.fixture(scope="module")
def agent():
    return train("CartPole-v1", steps=1000, eval_every=0).last


def test_an_agent_file_holds_weights_and_scaling(agent, tmp_path):
    agent.save(tmp_path / "pole.safetensors")
    raw = np.random.default_rng(0).normal(size=(5000, 4))
    for copy in dqnx.load(tmp_path / "pole.safetensors"), pickle.loads(pickle.dumps(agent)):
        np.testing.assert_array_equal(copy.q_values(raw), agent.q_values(raw))
        assert same_weights(copy, agent)


def test_the_agent_file_of_format_1_opens():
    agent = dqnx.load(FIXTURES / "agent.safetensors")
    expected = json.loads((FIXTURES / "expected.json").read_text())
    np.testing.assert_allclose(agent.q_values(expected["observation"]), expected["q"], rtol=1e-4)


def test_the_run_folder_of_format_1_resumes(tmp_path, caplog):
    folder = shutil.copytree(FIXTURES / "run", tmp_path / "run")
    before = dqnx.load(folder / "last.safetensors")
    run = dqnx.resume(folder, steps=before.step + 8, progress=False)
    assert run.metrics["step"][0] == 304 and not caplog.text
    np.testing.assert_allclose(run.last.q_values(0), before.q_values(0), rtol=0.05)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: data[:40], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged: its checksum"),
        (lambda data: data.replace(b"CartPole", b"CartPolo"), "damaged: its checksum"),
        (lambda data: data.replace(b'"format":"2"', b'"format":"9"'), "newer dqnx"),
        (lambda data: pickle.dumps({"weights": 1}), "not a dqnx agent"),
        (lambda data: safetensors.numpy.save({"w": np.ones(2)}), "not a dqnx agent"),
    ],
)
def test_a_bad_file_gets_a_message_that_says_which_kind(agent, change, words, tmp_path):
    path = tmp_path / "agent.safetensors"
    agent.save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(dqnx.InputError, match=words):
        dqnx.load(path)


@pytest.mark.parametrize("name", ["run.json", "state/checkpoint*", "state/frames*"])
def test_a_damaged_run_is_named_and_left_alone(name, tmp_path):
    quick("CartPole-v1", steps=64, out=tmp_path)
    path = next(tmp_path.glob(name))
    path.write_bytes(cut := path.read_bytes()[:-20])
    with pytest.raises(dqnx.InputError, match=f"{path.name} is damaged"):
        dqnx.resume(tmp_path)
    assert path.read_bytes() == cut


def test_code_that_a_file_names_is_not_run_until_the_user_names_it(cli, tmp_path):
    Path("mine.py").write_text("open('ran', 'w').close()\nfrom probes import Constant\n")
    quick("mine.py:Constant", steps=64, out="run")
    Path("ran").unlink()
    Path("mine.py").touch()
    # Also when the files claim that the name is a harmless id.
    for lie in (False, True):
        if lie:
            manifest = json.loads(Path("run/run.json").read_text())
            Path("run/run.json").write_text(json.dumps(manifest | {"needs": {}}))
            tensors, facts = files.read_tensors(Path("run/best.safetensors"), "agent")
            files.write_tensors(
                Path("run/best.safetensors"), "agent", tensors, facts | {"needs": []}
            )
        for command in ("eval", "resume"):
            status, _, errors = cli(command, "run")
            assert status == 2 and "mine.py:Constant" in errors
    assert not Path("ran").exists()
    assert cli("eval", "run", "--env", "mine.py:Constant")[0] == 0


def test_env_kwargs_that_are_objects_must_be_given_again(tmp_path):
    def make(reward, note):
        return probes.Constant(reward)

    quick(make, env_kwargs={"reward": np.ones(1), "note": None}, steps=64, out=tmp_path)
    with pytest.raises(dqnx.InputError, match=r"env_kwargs=\{reward\}"):
        dqnx.resume(tmp_path, env=make)
    assert dqnx.resume(tmp_path, env=make, env_kwargs={"reward": 1}, steps=96).steps == 96
