"""What each released format stored opens, and goes on as it would have then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import stored

import dqnx
from dqnx.storage import files

RECORDED = {
    (file.parent, name): expected
    for file in sorted(Path(__file__).with_name("fixtures").glob("format-*/resumed.json"))
    for name, expected in json.loads(file.read_text()).items()
}
FIRST = Path(__file__).with_name("fixtures") / "format-1"


def assert_as_recorded(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        # Another CPU rounds in other ways.
        np.testing.assert_allclose(found[name], values, atol=2e-3 * np.abs(values).max())


@pytest.mark.parametrize(("root", "name"), RECORDED, ids=lambda part: Path(part).name)
@pytest.mark.slow
def test_it_opens_and_goes_on_as_recorded(root, name, tmp_path, caplog):
    folder = shutil.copytree(root / name, tmp_path / name)
    assert_as_recorded(stored.resume(name, folder), RECORDED[root, name])
    assert not caplog.text


@pytest.mark.parametrize(
    ("file", "tensor"),
    [
        ("checkpoint*", "optimizer.1.mu"),
        ("checkpoint*", "target.0"),
        ("checkpoint*", "sampler.tree.0"),
        ("frames*", "rows"),
    ],
)
def test_a_wrongly_restored_part_would_be_noticed(file, tensor, tmp_path, monkeypatch):
    folder = shutil.copytree(FIRST / "priorities", tmp_path / "run")
    for path in folder.glob(f"state/{file}"):
        with safetensors.safe_open(path, "numpy") as opened:
            header = opened.metadata()
        tensors = safetensors.numpy.load_file(path)
        tensors |= {name: x[::-1] for name, x in tensors.items() if tensor in name}
        monkeypatch.setattr(files, "FORMAT", 1)
        files.write_tensors(path, header["dqnx"], tensors, json.loads(header["facts"]))
        monkeypatch.undo()
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_as_recorded(stored.resume("priorities", folder), RECORDED[FIRST, "priorities"])


def test_an_old_sweep_still_refuses_other_settings(tmp_path):
    folder = shutil.copytree(FIRST / "sweep", tmp_path / "sweep")
    settings = stored.SWEEP | {"conv_arch": [[4, 4, 4]], "prioritized": False}
    with pytest.raises(dqnx.InputError, match="prioritized=True, and this one has False"):
        dqnx.sweep(stored.RUNS["codes"][0], out=folder, **settings)


def test_a_run_from_an_old_agent_reads_as_it_did():
    env = stored.RUNS["table"][0]
    agent = dqnx.load(FIRST / "table")
    run = dqnx.train(env, init=agent, steps=640, eval_every=0, num_envs=2, progress=False)
    assert run.last.model.layout == agent.model.layout
