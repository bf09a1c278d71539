import jax
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from helpers import quick

import dqnx

VECTOR = spaces.Box(90, 110, (3,), np.float64)
MIXED = spaces.Dict(
    screen=spaces.Box(0, 255, (3, 30, 21), np.uint8),
    grid=spaces.Box(0, 1, (6, 7, 2), np.float32),
    place=spaces.Discrete(4, start=-1),
    more=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), VECTOR]),
)
PHOTO = spaces.Box(0, 255, (32, 40, 3), np.uint8)
SCALED = {"scale_observations": True, "scale_values": True, "normalize": True, "dueling": True}
SMALL = {"conv_arch": [[4, 3, 1]]}
POOLED = {"still_weight": 0.25, "pool_lines": True}


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (VECTOR, {}),
        (VECTOR, SCALED | {"head": "categorical", "noisy": True}),
        (spaces.Discrete(5), SCALED | {"head": "quantile", "frame_stack": 2}),
        (VECTOR, SCALED | {"head": "implicit"}),
        (spaces.Box(0, 255, (84, 84), np.uint8), {"frame_stack": 4, "gradient_steps": 1}),
        (PHOTO, SCALED | {"frame_stack": 2, "conv_arch": [[8, 4, 4]], "gradient_steps": 1}),
        (spaces.Box(-1, 2, (2, 6, 7), np.int8), SCALED | {"frame_stack": 2} | SMALL),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), {"read_as": "symbols"} | SMALL),
        (spaces.MultiDiscrete([3, 100_000], start=[-1, 5]), {}),
        (spaces.Box(1.7e9, 1.7e9 + 40, (2,), np.float64), SCALED | {"frame_stack": 2}),
        (spaces.Box(2**55, 2**55 + 9, (2,), np.int64), SCALED),
        (MIXED, SCALED | {"frame_stack": 2, "max_image_size": 16, "gradient_steps": 1} | POOLED),
    ],
)
@pytest.mark.slow
def test_onnx_agrees_with_the_agent(space, settings, tmp_path):
    actions = spaces.MultiDiscrete([2, 3], start=[1, -1])
    agent = quick(lambda: probes.Cue(space, actions), steps=64, **settings).last
    session = onnxruntime.InferenceSession(dqnx.export(agent, tmp_path / "agent.onnx"))
    stack = agent.settings.frame_stack
    for size in (1, 7):
        lead = (size, stack) if stack > 1 else (size,)
        samples = [space.sample() for _ in range(size * stack)]
        batch = jax.tree.map(
            lambda *x, lead=lead: np.reshape(x, (*lead, *np.shape(x[0]))), *samples
        )
        feed = {"observation": batch}
        if space is MIXED:
            feed = batch | {f"more.{index}": leaf for index, leaf in enumerate(batch["more"])}
            del feed["more"]
        q, action = session.run(["q_values", "action"], feed)
        expected = agent.q_values(batch)
        np.testing.assert_allclose(q, expected, atol=1e-4 * np.abs(expected).max())
        np.testing.assert_array_equal(action, agent.act(batch))
        mask = expected < expected.max(-1, keepdims=True)
        masked = session.run(["action"], feed | {"mask": mask})[0]
        np.testing.assert_array_equal(masked, agent.act(batch, mask=mask))


@pytest.mark.slow
def test_the_command_and_its_refusals(cli):
    quick(probes.Masked, steps=32, out="run")
    assert cli("export", "run", "agent.onnx")[0] == 0
    names = [each.name for each in onnxruntime.InferenceSession("agent.onnx").get_inputs()]
    assert names == ["observation", "mask"]
    assert cli("export", "run", "run/best.safetensors")[0] == 2
    with pytest.raises(dqnx.InputError, match="built-in networks"):
        dqnx.export(quick(probes.Constant, steps=32, network=probes.torso).last, "own.onnx")
