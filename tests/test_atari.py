import contextlib

import numpy as np
import pytest
from helpers import same_weights, train

import dqnx
from dqnx.envs.sources import open_source
from dqnx.replay.flags import ENDED, TERMINAL
from dqnx.settings import resolve

BREAKOUT = "BreakoutNoFrameskip-v4"


def open_game(name, **settings):
    source = open_source(name, {"noop_max": 1})
    s = resolve(source.task(source.parts()), "vanilla", settings)
    return source.pool(source.layout(s), s, 1), source.single(s, None)


@pytest.mark.parametrize(("name", "size"), [(BREAKOUT, 84), ("PongNoFrameskip-v4", 64)])
@pytest.mark.slow
def test_one_env_is_preprocessed_as_the_vector_env_is(name, size):
    pool, single = open_game(name, atari_size=size)
    frames, screens = [pool.reset(0, 0)], [single.reset(seed=0)[0]]
    for action in np.random.default_rng(0).integers(4, size=300).tolist():
        ((frame, reward, flags),) = pool.step([action])
        screen, single_reward, terminated, _, _ = single.step(action)
        assert (reward, bool(flags & ENDED)) == (single_reward, terminated)
        if terminated:
            break
        frames.append(frame)
        screens.append(screen)
    found = np.frombuffer(b"".join(frames), np.uint8).reshape(-1, size, size)
    assert len(found) > 100
    np.testing.assert_allclose(found.astype(int), screens, atol=1)


def play_out(pool, action):
    pool.reset(0, 0)
    outcomes = pool.step([action])
    while not outcomes[-1][2] & ENDED:
        outcomes += pool.step([action])
    return outcomes


def test_a_game_is_whole_and_a_step_is_four_frames():
    pool, single = open_game("SpaceInvadersNoFrameskip-v4")
    _, rewards, flags = zip(*play_out(pool, 1), strict=True)
    assert max(rewards) > 1
    assert [f for f in flags if f] == [TERMINAL, TERMINAL, TERMINAL | ENDED]
    single.reset(seed=0)
    before = single.ale.getEpisodeFrameNumber()
    single.step(0)
    assert single.ale.getEpisodeFrameNumber() - before == 4


def test_an_idle_player_is_served_or_cut():
    assert play_out(open_game(BREAKOUT)[0], 0)[-1][2] == TERMINAL | ENDED
    idle = play_out(open_game("FreewayNoFrameskip-v4", idle_steps=50)[0], 0)
    assert (len(idle), idle[-1][2]) == (50, ENDED)


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0.0)])
def test_the_id_decides_sticky_actions(name, sticky):
    with contextlib.closing(dqnx.make_env(name)) as env:
        assert env.unwrapped.ale.getFloat("repeat_action_probability") == sticky
        assert env.observation_space.shape[0] == 4


@pytest.mark.slow
def test_a_short_real_run(tmp_path, capsys, caplog):
    settings = {"steps": 640, "num_envs": 2, "learning_starts": 320, "buffer_size": 1000}
    settings |= {"eval_episodes": 1, "eval_max_steps": 50}
    run = dqnx.train("ALE/Breakout-v5", out=tmp_path, **settings)
    assert "sticky actions 0.25" in capsys.readouterr().err
    assert same_weights(run.last, train("ALE/Breakout-v5", **settings).last)
    assert dqnx.resume(tmp_path, steps=704).steps == 704
    assert "ended as truncated" in caplog.text
    env = dqnx.make_env(agent=run.agent, render_mode="rgb_array")
    assert env.action_space.contains(run.agent.act(env.reset(seed=0)[0]))
    assert env.render().shape == (210, 160, 3)


def test_every_game_is_served_despite_sticky_actions():
    source = open_source("ALE/Breakout-v5", {"repeat_action_probability": 0.6})
    s = resolve(source.task(source.parts()), None, {})
    pool, lost_a_life = source.pool(source.layout(s), s, 12), set()
    for index in range(12):
        pool.reset(index, 0)
    for _ in range(80):
        lost_a_life |= {i for i, outcome in enumerate(pool.step([0] * 12)) if outcome[2]}
    assert len(lost_a_life) == 12


@pytest.mark.parametrize("frames", [None, 0])
def test_a_game_can_have_no_frame_limit(frames):
    source = open_source(BREAKOUT, {"max_num_frames_per_episode": frames})
    s = resolve(source.task(source.parts()), None, {})
    assert len(play_out(source.pool(source.layout(s), s, 1), 0)) > 100
