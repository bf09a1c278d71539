"""Learning from logs, estimating from them, and recording them."""

import csv
import json

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import assert_same_log, same_weights, stop_at
from logged import SMALL, Chain

import dqnx
from dqnx.evaluation.held_out import split

pytestmark = pytest.mark.slow
CHAIN = Chain(0)
ARRAYS = CHAIN.log(1000)


def fit(data, **settings):
    return dqnx.fit(data, **SMALL | settings)


@pytest.fixture(scope="module")
def chain_run():
    return fit(dqnx.Dataset(**ARRAYS))


def test_fit_finds_the_best_policy_of_a_random_log_and_stops_by_itself(chain_run):
    assert chain_run.stopped_by == "plateau" and chain_run.diagnose() == []
    earned = CHAIN.values(CHAIN.policy_of(chain_run.agent), 0.9)
    np.testing.assert_allclose(earned, CHAIN.best_values(0.9), atol=0.1)


def test_the_unit_of_rewards_changes_nothing(chain_run):
    scaled = fit(dqnx.Dataset(**ARRAYS | {"rewards": ARRAYS["rewards"] * 1024}))
    states = np.arange(4)
    np.testing.assert_allclose(
        scaled.agent.q_values(states) / 1024, chain_run.agent.q_values(states), rtol=1e-3
    )


def test_an_action_that_the_log_lacks_is_not_taken():
    """All rewards are costs, so an untouched value near 0 would look best."""
    arrays = Chain(1).log(1000, policy=np.eye(2)[[0, 1, 0, 1]])
    data = dqnx.Dataset(**arrays | {"rewards": arrays["rewards"] - 3})
    assert fit(data).agent.act(np.arange(4)).tolist() == [0, 1, 0, 1]


def test_a_rare_loss_counts_though_its_episodes_are_the_worst():
    """Going on pays 1, and one time in twenty it then costs 60."""
    gambles, lost = np.arange(3200) % 2, np.arange(3200) % 40 == 1
    table = {"episode": np.repeat(np.arange(3200), 2), "x": np.c_[0 * lost, 1 + lost].ravel()}
    table |= {
        "action": np.c_[gambles, 0 * lost].ravel(),
        "reward": np.c_[gambles, -60 * lost].ravel(),
    }
    assert fit(pd.DataFrame(table), ends="terminal").agent.act([0]) == 0


@pytest.mark.parametrize("seed", range(3))
def test_held_out_steps_are_apart_from_the_others(seed):
    steps = dqnx.Dataset(**Chain(seed, ending=10.0**-seed).log(30 // 3**seed)).log.episodes
    halves = split(steps, seed)
    assert all(map(len, halves))
    assert sorted(np.concatenate([half.reward for half in halves])) == sorted(steps.reward)
    for half in halves:
        places = np.argsort(steps.reward)[np.searchsorted(np.sort(steps.reward), half.reward)]
        assert (half.seen[0][half.after] == steps.seen[0][steps.after[places]]).all()


def test_an_estimate_on_a_table_is_the_exact_value_of_the_logs_frequencies(chain_run):
    arrays = {name: values for name, values in ARRAYS.items() if name != "probabilities"}
    policy = CHAIN.policy_of(chain_run.agent)
    own = policy[arrays["observations"], arrays["actions"]] == 1
    here, there = (np.eye(4)[arrays[name][own]] for name in ("observations", "next_observations"))
    moves = here.T @ (there * ~arrays["terminated"][own, None]) / here.sum(0)[:, None]
    exact = np.linalg.solve(np.eye(4) - 0.9 * moves, here.T @ arrays["rewards"][own] / here.sum(0))
    value = dqnx.estimate(chain_run.agent, dqnx.Dataset(**arrays))
    assert value.mean == pytest.approx(exact[0], rel=1e-5)
    assert (value.uncovered, value.doubly_robust) == (0, False)


@pytest.mark.parametrize("limit", [4, 1000])
@pytest.mark.parametrize("dropped", ["probabilities", ""])
def test_intervals_cover_the_truth_and_are_no_wider_than_that_takes(chain_run, dropped, limit):
    misses, widths, logged = [], [], []
    for seed in range(1, 61):
        chain = Chain(seed)
        arrays = {name: v for name, v in chain.log(150, limit=limit).items() if name != dropped}
        value = dqnx.estimate(chain_run.agent, dqnx.Dataset(**arrays))
        misses.append(value.mean - chain.values(chain.policy_of(chain_run.agent), 0.9)[0])
        widths.append(value.high - value.mean)
        logged.append(value.logged - chain.values(np.full((4, 2), 0.5), 0.9)[0])
        assert value.doubly_robust == (not dropped)
    errors = 1.96 * np.array(misses) / widths
    assert np.mean(abs(errors) < 1.96) > 0.83 and 0.65 < errors.std() < 1.35
    assert abs(np.mean(logged)) < 0.1


def test_probabilities_correct_for_what_only_the_logger_knew(chain_run):
    """It mostly took the agent's action on lucky days, which pay 1 whatever is done."""
    draws, own = np.random.default_rng(0), chain_run.agent.act(0)
    lucky, zeros = draws.random(4000) < 0.5, np.zeros(4000, int)
    chance = np.where(lucky, 0.9, 0.1)
    takes = draws.random(4000) < chance
    arrays = zeros, np.where(takes, own, 1 - own), lucky, zeros, zeros + 1
    known = dqnx.Dataset(*arrays, probabilities=np.where(takes, chance, 1 - chance))
    assert dqnx.estimate(chain_run, known).mean == pytest.approx(0.5, abs=0.07)
    assert dqnx.estimate(chain_run, dqnx.Dataset(*arrays)).mean == pytest.approx(0.9, abs=0.03)


def test_no_number_is_given_for_what_the_log_does_not_cover(chain_run):
    policy = CHAIN.policy_of(chain_run.agent)
    policy[1:] = 1 - policy[1:]
    with pytest.raises(dqnx.Uncovered, match="hardly covers") as refusal:
        dqnx.estimate(chain_run.agent, dqnx.Dataset(**Chain(0).log(300, policy)))
    assert refusal.value.share > 0.5
    order = np.random.default_rng(0).permutation(len(ARRAYS["rewards"]))
    with pytest.raises(dqnx.InputError, match="in order of time"):
        dqnx.estimate(chain_run, dqnx.Dataset(**{n: v[order] for n, v in ARRAYS.items()}))


def shop(rows=3000):
    """Each day stands alone. The best size follows the weather, and 2 boxes suit a large stock."""
    draws = np.random.default_rng(0)
    table = pd.DataFrame({"Day": np.arange(rows), "Stock": draws.uniform(0, 10, rows).round(3)})
    table["Weather"] = draws.choice(["Sun", "Rain"], rows)
    table["Size"], table["Boxes"] = draws.choice(["=big", "tiny"], rows), draws.choice([2, 7], rows)
    fits = (table.Size == "=big") == (table.Weather == "Sun")
    return table.assign(Profit=1.0 * fits + ((table.Boxes == 2) == (table.Stock > 5)))


@pytest.mark.parametrize("max_joint_actions", [0, 32])
def test_from_a_table_to_onnx_in_the_logs_own_words(cli, max_joint_actions):
    shop().to_csv("shop.csv", sep=";", index=False)
    names = ["--episode", "day", "--action", "Size", "Boxes", "--reward", "Profit"]
    flags = ["--ends", "terminal", "--net-arch", 32, "--max-joint-actions", max_joint_actions]
    status, out, err = cli("fit", "shop.csv", *names, *flags)
    assert status == 0 and "runs/shop-1" in out and "a category: 'Rain', 'Sun'" in err
    agent = dqnx.load("runs/shop-1")
    assert agent.act({"weather": "sun", "stock": 9}) == agent.act([9, "Sun"]) == ("=big", 2)
    assert agent.start().act([1, "rain"]) == ("tiny", 7)
    sizes, boxes = agent.act(pd.DataFrame({"Weather": ["Sun", "Rain"], "Stock": [1, 9]}))
    assert (sizes.tolist(), boxes.tolist()) == (["=big", "tiny"], [7, 2])

    assert cli("export", "runs/shop-1", "shop.onnx")[0] == cli("report", "runs/shop-1")[0] == 0
    session = onnxruntime.InferenceSession("shop.onnx")
    q, *action = session.run(None, {"Stock": [1.0, 9.0], "Weather": ["Sun", "rain"]})
    assert [each.tolist() for each in action] == [["=big", "tiny"], [7, 2]]
    np.testing.assert_allclose(q, agent.q_values([[1, "Sun"], [9, "Rain"]]), atol=1e-4)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"Stock": [1.0], "Weather": ["Snow"]})
    if max_joint_actions:
        value = json.loads(cli("estimate", "runs/shop-1", "shop.csv", "--json")[1])
        assert value["low"] < value["mean"] < value["high"]
        assert (value["mean"], value["logged"]) == pytest.approx((2, 1), abs=0.1)


def test_a_single_whole_number_is_also_a_category_in_onnx(chain_run, tmp_path):
    session = onnxruntime.InferenceSession(dqnx.export(chain_run, tmp_path / "chain.onnx"))
    q, _ = session.run(None, {"observation": np.arange(6)})
    np.testing.assert_allclose(q, chain_run.agent.q_values(np.arange(6)), atol=1e-4)


def cue_log(episodes=400):
    """The third action is paid for naming the cue that only the first row shows."""
    draws = np.random.default_rng(0)
    cues, actions = draws.integers(2, size=episodes), draws.integers(2, size=(episodes, 3))
    rewards = (actions == cues[:, None]) * [0, 0, 1]
    signs = np.where(np.arange(3), ["wait", "wait", "go"], np.array(["a", "b"])[cues, None])
    columns = {"episode": np.repeat(np.arange(episodes), 3), "sign": signs, "action": actions}
    return pd.DataFrame({name: v.ravel() for name, v in (columns | {"reward": rewards}).items()})


def test_memory_is_learned_from_a_log_and_a_stopped_fit_goes_on_exactly(tmp_path):
    settings = {"memory": True, "memory_units": 8, "memory_width": 32, "sequence_length": 8}
    settings |= {"ends": "terminal", "steps": 1200, "checkpoint_every": 200}
    whole = fit(cue_log(), **settings)
    for cue, sign in enumerate("ab"):
        player = whole.agent.start()
        assert [player.act([seen]) for seen in (sign, "wait", "go")][-1] == cue
    fit(cue_log(), out=tmp_path, callback=stop_at(600), **settings)
    resumed = dqnx.resume(tmp_path, progress=False)
    assert same_weights(whole.agent, resumed.agent)
    assert_same_log(whole.metrics, resumed.metrics)
    assert dqnx.estimate(tmp_path, cue_log(2000)).mean == pytest.approx(0.81, abs=0.05)


class Doors(gym.Env):
    """Of the two doors that are open, the higher one pays."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Dict(
        {"=hint": gym.spaces.Box(0, 1, (2,)), "reward": gym.spaces.Discrete(3)}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._look()

    def step(self, action):
        assert action != self.shut
        reward, self.time = float(action == 2 - (self.shut == 2)), self.time + 1
        seen, info = self._look()
        return seen, reward, self.time == 3, False, info

    def _look(self):
        self.shut = int(self.np_random.integers(3))
        seen = {"=hint": np.float32([self.time / 3, 1]), "reward": self.shut}
        return seen, {"action_mask": np.arange(3) != self.shut}


def test_a_recorded_log_is_fitted_watched_and_taken_back_online(tmp_path):
    online = {"steps": 512, "net_arch": [32], "eval_episodes": 2, "progress": False}
    first, file = dqnx.train(Doors, **online).agent, tmp_path / "doors.csv"
    data = dqnx.record(first, Doors, episodes=400, epsilon=1, out=file)
    header, *rows = csv.reader(file.read_text().splitlines())
    assert header[:4] == ["episode", "'=hint_0", "'=hint_1", "observation.reward"]
    assert {row[header.index("probability")] for row in rows} == {"0.5"} and len(rows) == len(data)
    assert dqnx.estimate(first, file) == dqnx.estimate(first, data)
    with pytest.raises(dqnx.InputError, match="never overwritten"):
        dqnx.record(first, Doors, out=file)

    watched, run = fit(file, eval_env=Doors, out=tmp_path / "fit"), fit(file)
    assert same_weights(watched.agent, run.agent) and watched.metrics["eval_return"][-1] == 3
    assert dqnx.evaluate(tmp_path / "fit", Doors).mean == 3
    assert "Q of held-out states" in dqnx.report(watched, out=tmp_path / "r.html").read_text()

    online |= {"init": run.agent, "data": file, "log_every": 256}
    whole = dqnx.train(Doors, **online)
    assert (
        whole.steps == 512 and whole.updates == dqnx.train(Doors, **online | {"data": None}).updates
    )
    dqnx.train(Doors, out=tmp_path / "online", callback=stop_at(256), **online)
    file.unlink()
    resumed = dqnx.resume(tmp_path / "online", env=Doors, progress=False)
    assert same_weights(whole.last, resumed.last)
    stored = dqnx.storage.files.read_tensors(
        tmp_path / "online/state/checkpoint.safetensors", "checkpoint"
    )
    assert stored[0]["state.learner.replay.step_count"] == 512 + len(data)


def test_an_agent_from_a_log_meets_an_env_only_if_they_fit(chain_run):
    assert dqnx.evaluate(chain_run, "FrozenLake-v1", episodes=2).lengths.min() > 0
    for env, message in ("CartPole-v1", "1 values, and the env's have 4"), ("Taxi-v4", "choices="):
        with pytest.raises(dqnx.InputError, match=message):
            dqnx.evaluate(chain_run, env)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 4}, "num_envs is for a run that steps an env"),
        ({"target_return": 3}, "only its log"),
        ({"buffer_size": 100}, "needs a buffer_size"),
        ({"ends": "cut"}, "read already"),
    ],
)
def test_fit_refuses_what_it_cannot_use(settings, message):
    with pytest.raises(dqnx.InputError, match=message):
        fit(dqnx.Dataset(**ARRAYS), **settings)
