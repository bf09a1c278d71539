import json

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pettingzoo
import pytest
from gymnasium import spaces
from helpers import QUICK, assert_resumes_exactly, close, same_weights, train
from pettingzoo.classic import tictactoe_v3
from PIL import Image

import dqnx
from dqnx.envs.sources import open_source
from dqnx.replay.flags import ABSENT, ENDED, FIRST, HANDED_OVER, TERMINAL
from dqnx.replay.readers import NStep
from dqnx.replay.ring import Ring
from dqnx.replay.steps import Steps
from dqnx.settings.schedule import Ramp

PLAIN = QUICK | {"num_envs": 2, "gamma": 0.5, "steps": 4000}
SMALL = {"num_envs": 4, "train_freq": 64, "gradient_steps": 2, "net_arch": [32]}


class Scripted(pettingzoo.AECEnv):
    """Each turn's mover, what it pays, and who then leaves. A view is the turn's number.

    Ann moves twice in a row, Cy joins late and leaves early, and Bo is paid on others' turns.
    """

    possible_agents = ("ann", "bo", "cy")
    metadata = {}  # noqa: RUF012
    TURNS = (
        ("ann", {"ann": 1}, ()),
        ("ann", {}, ()),
        ("bo", {"ann": 2}, ()),
        ("cy", {"bo": 4, "cy": 3}, ("cy",)),
        ("ann", {"bo": 1}, ()),
        ("bo", {"ann": -8, "bo": 8}, ("ann", "bo")),
    )

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.t

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, [], "ann"
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.join("ann", "bo")

    def join(self, *agents):
        for agent in agents:
            self.agents.append(agent)
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        mover, paid, leaving = self.TURNS[self.t]
        self._cumulative_rewards[mover], self.t = 0, self.t + 1
        self.rewards = {agent: paid.get(agent, 0) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations |= dict.fromkeys(leaving, True)
        if self.t == 3:
            self.join("cy")
        self.agent_selection = self.TURNS[self.t % 6][0]
        self._deads_step_first()


class Together(pettingzoo.ParallelEnv):
    """Both see the same, and share 1 for each that takes its own action, twice. Then `left` has
    one more step alone."""

    possible_agents = ("left", "right")
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.t += 1
        reward = sum(int(a == self.possible_agents.index(agent)) for agent, a in actions.items())
        ended = {agent: self.t == {"left": 3, "right": 2}[agent] for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        seen, paid, cut = (dict.fromkeys(actions, x) for x in (self.t, reward, False))
        return seen, paid, ended, cut, {agent: {} for agent in actions}


class Unlike(pettingzoo.ParallelEnv):
    """Each is paid for naming what it sees, in spaces of its own. Action 3 is always masked."""

    possible_agents = ("eye", "ear")
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        heard = spaces.Dict(tone=spaces.Discrete(3, start=1), action_mask=spaces.MultiBinary(4))
        return spaces.Box(-1, 1, (2,)) if agent == "eye" else heard

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "eye" else spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, draws = list(self.possible_agents), np.random.default_rng(seed)
        self.side, self.tone = draws.choice([-1.0, 1.0]), draws.integers(1, 4)
        heard = {"tone": self.tone, "action_mask": np.int8([1, 1, 1, 0])}
        self.seen = {"eye": np.float32([self.side, 0]), "ear": heard}
        return self.seen, {"eye": {}, "ear": {}}

    def step(self, actions):
        assert actions["ear"] != 3
        paid = {"eye": actions["eye"][0] * self.side, "ear": actions["ear"] == self.tone - 1}
        self.agents = []
        return self.seen, paid, dict.fromkeys(paid, True), dict.fromkeys(paid, False), {}


def lowest_cell(observation):
    return observation["action_mask"].argmax()


def test_each_reward_reaches_the_step_that_it_followed():
    agent = train(Scripted, players="independent", **PLAIN).last
    # Ann: 1, then 2, then the loss of 8. Bo: 4 + 1, then 8. Cy: 3.
    expected = {0: 1 + (2 - 8 / 2) / 2, 1: 2 - 8 / 2, 4: -8, 2: 5 + 8 / 2, 5: 8, 3: 3}
    for turn, value in expected.items():
        close(agent.q_values(turn, player=Scripted.TURNS[turn][0]), value, atol=0.1)
    match = dqnx.evaluate(agent, Scripted, episodes=6, opponent="random")
    assert match.seat_returns == {"ann": -5, "bo": 13, "cy": 3}
    assert match.seats == {"ann": (0, 0, 2), "bo": (2, 0, 0), "cy": (0, 0, 2)}


def test_a_handed_over_step_counts_the_opponents_value_against_the_mover():
    flags = jnp.array([FIRST | HANDED_OVER, 0, HANDED_OVER, ENDED | TERMINAL, ABSENT | FIRST])
    frames = jnp.zeros((5, 1, 1), jnp.uint32)
    rewards = jnp.float32([0, 1, 0, 4, 0])[:, None]
    ring = Ring(5, 1, 5, 1, 1, np.dtype(np.uint32))
    replay = ring.store(
        ring.empty(), Steps(frames, 0 * flags[:, None], rewards, flags[:, None], frames)
    )
    batch = NStep(0.5, Ramp(3, 3), has_absences=True).read(ring, replay, jnp.arange(5), 0)
    close(batch.reward[:4], [-0.5, 1 - 4 / 4, -2, 4])
    close(batch.discount[:4], [0.125, 0, 0, 0])
    assert batch.present.tolist() == [True] * 4 + [False]


@pytest.mark.slow
def test_teammates_learn_one_value_and_act_alone(tmp_path, capsys):
    run = dqnx.train(Together, players="team", **PLAIN | {"eval_every": 4000})
    assert "They are a team" in capsys.readouterr().err
    agent = run.last
    assert [agent.act(0, player=name) for name in Together.possible_agents] == [0, 1]
    # The members' mean: 2, then 2, then 1 for one of the two.
    both = [agent.q_values(0, player=name).max() for name in Together.possible_agents]
    close(np.mean(both), 2 + 2 / 2 + 0.5 / 4, atol=0.1)
    assert run.agent.score == 4.5
    assert agent.act(0) in (0, 1)
    with pytest.raises(dqnx.InputError, match="Did you mean 'left'"):
        agent.act(0, player="lefty")
    session = onnxruntime.InferenceSession(dqnx.export(agent, tmp_path / "team.onnx"))
    inputs = {"observation": np.array([0, 0]), "player": np.array([0, 1])}
    assert session.run(["action"], inputs)[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("env", "players", "told"),
    [
        (tictactoe_v3.env, "rivals", False),
        (Together, "team", True),
        (Unlike, "independent", True),
    ],
)
def test_the_rewards_say_how_the_seats_learn(env, players, told):
    with open_source(env, {}) as source:
        assert (source.relation, source.told) == (players, told)


@pytest.mark.slow
def test_seats_with_spaces_of_their_own(tmp_path):
    train(Unlike, out=tmp_path, **PLAIN)
    agent = dqnx.load(tmp_path)
    assert dqnx.evaluate(agent, Unlike, episodes=20).seat_returns == {"eye": 1, "ear": 1}
    assert agent.act([[-1, 0], [1, 0]], player="eye").tolist() == [[-1], [1]]
    heard = {"tone": 2, "action_mask": [1, 0, 0, 1]}
    assert agent.start("ear").act(heard | {"action_mask": [1, 0, 0, 0]}) == 0
    assert np.isfinite(agent.q_values(heard, player="ear")).tolist() == [1, 0, 0, 1]
    with pytest.raises(dqnx.InputError, match="give player=: eye, ear"):
        agent.act([0, 0])
    session = onnxruntime.InferenceSession(dqnx.export(agent, tmp_path / "unlike.onnx"))
    inputs = {"observation_0": np.float32([[1, 0]]), "observation_1.tone": np.array([1])}
    inputs |= {"observation_1.action_mask": np.zeros((1, 4), np.int8), "player": np.array([0])}
    (q,) = session.run(["q_values"], inputs | {"mask": np.arange(9)[None] < 5})
    close(q[0, :5], agent.q_values([1, 0], player="eye"), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "more"),
    [
        (tictactoe_v3.env, {"memory": True, "sequence_length": 8, "batch_size": 32}),
        (Together, {"eval_episodes": 4}),
        ("pgx/tic_tac_toe", {"learning_starts": 64}),
    ],
)
def test_resume_is_exact_in_mid_game(env, more, tmp_path):
    settings = SMALL | {"steps": 1600, "log_every": 400, "eval_every": 400} | more
    run = assert_resumes_exactly(env, tmp_path, 800, **settings)
    assert env is Together or np.isfinite(run.metrics["eval_info_points_against_earlier"][1:]).all()


@pytest.mark.slow
def test_workers_change_nothing():
    settings = SMALL | {"steps": 600, "eval_every": 0}
    one, other = (train(tictactoe_v3.env, workers=n, **settings).last for n in (0, 2))
    assert same_weights(one, other)


@pytest.mark.slow
def test_it_learns_to_beat_an_opponent_from_both_seats_and_needs_it_to_resume(tmp_path):
    env, settings = tictactoe_v3.env, {"steps": 12_000, "epsilon_steps": 4000, "num_envs": 8}
    run = train(env, opponent=lowest_cell, out=tmp_path, **settings)
    match = dqnx.evaluate(run.agent, env, opponent=lowest_cell, episodes=4)
    assert match.seats == {"player_1": (2, 0, 0), "player_2": (2, 0, 0)}
    assert dqnx.evaluate(lowest_cell, env, opponent=tmp_path, episodes=4).losses == 4
    with pytest.raises(dqnx.InputError, match="opponent=lowest_cell"):
        dqnx.resume(tmp_path, env=env)
    with pytest.raises(dqnx.InputError, match="mask forbids"):
        dqnx.evaluate(run.agent, env, opponent=lambda observation: 0)


@pytest.mark.slow
def test_self_play_in_the_compiled_loop_from_the_command(cli, tmp_path):
    flags = ["--steps", 400_000, "--net-arch", 64, 64, "--eval-every", 200_000]
    assert cli("train", "pgx/tic_tac_toe", "--out", "run", *flags)[0] == 0
    seats = json.loads(cli("eval", "run", "--opponent", "random", "--json")[1])["seats"]
    assert all(record["wins"] > 25 and record["losses"] < 6 for record in seats.values())
    assert cli("play", "run", "--video", "game.gif", "--opponent", "run")[0] == 0
    assert Image.open(tmp_path / "game.gif").n_frames >= 6
    assert cli("report", "run")[0] == 0
    assert "points_against_earlier" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("CartPole-v1", {"opponent": "random"}, "takes no opponent"),
        ("CartPole-v1", {"players": "team"}, "no game"),
        (Together, {"opponent": 3}, "opponent must be"),
        (Together, {"head": "categorical"}, "categorical"),
    ],
)
def test_what_has_no_meaning_is_refused(env, settings, words):
    with pytest.raises(dqnx.InputError, match=words):
        train(env, **settings)


def test_what_does_not_take_a_game_says_so(tmp_path):
    game = "pettingzoo.classic.tictactoe_v3:env"
    with pytest.raises(dqnx.InputError, match="takes no opponent="):
        dqnx.sweep(game, opponent="random", out=tmp_path)
    agent = dqnx.train(game, steps=600, eval_every=0, progress=False).agent
    with pytest.raises(dqnx.InputError, match="is a game, and a log"):
        dqnx.record(agent, game)
