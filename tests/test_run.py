"""The loop, evaluation, and the ways to give an env."""

import contextlib
import dataclasses

import gymnasium as gym
import jax
import numpy as np
import probes
import pytest
from helpers import QUICK, quick, same_weights, stop_at, train

import dqnx
from dqnx.learning.terms import TemporalDifference
from dqnx.replay.flags import ENDED, FIRST, TERMINAL
from dqnx.replay.steps import pack_event, packed_size
from dqnx.run import tally
from dqnx.run.plan import plan_run
from dqnx.seeds import derive_seed
from dqnx.signals import StopRequest

SHORT = {"steps": 2000, "eval_every": 1000, "eval_episodes": 2, "log_every": 500}


def test_a_seed_decides_the_run_and_evaluation_does_not_disturb_it():
    run = train("CartPole-v1", **SHORT)
    assert same_weights(run.last, train("CartPole-v1", steps=2000, eval_every=0).last)
    assert not same_weights(run.last, train("CartPole-v1", **SHORT, seed=1).last)
    assert run.metrics["step"].tolist() == [504, 1000, 1504, 2000]
    assert run.agent.score == run.metrics["eval_return"][run.metrics["step"] == run.agent.step]


def test_no_two_episodes_share_a_seed():
    seeds = []

    class Noting(probes.Constant):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    for seed in (0, 1):
        agent = quick(Noting, num_envs=8, seed=seed, steps=400, eval_every=200).agent
        dqnx.evaluate(agent, Noting, seed=seed)
    # Each look at the env before it is used has the same few seeds.
    looks = {0} | {derive_seed("probe", stream, n) for stream in range(3) for n in range(10)}
    played = [seed for seed in seeds if seed not in looks]
    assert len(set(played)) == len(played) > 400


@pytest.mark.parametrize("envs", [1, 3, 4])
@pytest.mark.slow
def test_periods_do_not_depend_on_the_number_of_envs(envs):
    feed = new_feed(steps=10_020, num_envs=envs, target_update_interval=501, preset="vanilla")
    target, copies = np.array(feed.state.learner.target.weights[0]), 0
    for steps in range(60, 10_021, 60):
        feed.advance(steps, 10**9, StopRequest())
        previous, target = target, np.array(feed.state.learner.target.weights[0])
        copies += (previous != target).any()
    assert copies == 20
    assert feed.state.learner.optimizer[1].count == feed.state.learner.updates == (10_020 - 96) // 4


def test_tau_moves_the_target_part_of_the_way():
    feed = new_feed(**QUICK | {"tau": 0.25})
    feed.advance(32, 99, StopRequest())
    online = np.array(feed.state.published.policy.weights[0])
    target = np.array(feed.state.learner.target.weights[0])
    feed.advance(48, 99, StopRequest())
    moved = feed.state.learner.target.weights[0]
    np.testing.assert_allclose(moved, 0.75 * target + 0.25 * online, atol=1e-6)


def test_the_learner_goes_on_with_no_new_steps():
    feed = new_feed(probes.Constant, **QUICK, env_kwargs={"reward": 3, "terminates": True})
    feed.advance(16, 99, StopRequest())
    state, learner = feed.state, feed.state.pair.learner
    policy, after = jax.jit(learner.update)(state.published.policy, state.learner, 800)
    assert (after.updates, after.replay.step_count) == (16 + 800, 16)
    agent = dqnx.Agent(learner.model, jax.device_get(policy), dqnx.Settings())
    np.testing.assert_allclose(agent.q_values([0]), 3, atol=0.01)


def test_clipped_rewards_are_learned_and_true_ones_are_logged():
    ends = {"reward": 7, "terminates": True}
    run = quick(probes.Constant, env_kwargs=ends, clip_rewards=True, steps=1000)
    np.testing.assert_allclose(run.last.q_values([0]), 1, atol=0.05)
    assert run.metrics["exploring_return"] == 7


def new_feed(env="CartPole-v1", preset=None, **settings):
    return plan_run(contextlib.ExitStack(), env, preset, {}, settings).open_feed()


def copies_of(arrays, compiled):
    copies = [line for line in compiled.as_text().splitlines() if " copy(" in line]
    return [line for line in copies for array in arrays if "[{},{}]".format(*array.shape) in line]


def test_a_copy_of_a_ring_would_be_seen():
    def put_and_keep(ring):
        return jax.lax.fori_loop(0, ring[0, 0], lambda n, ring: ring.at[n].set(n), ring)

    ring = jax.numpy.zeros((999, 5), "int32")
    assert copies_of([ring], jax.jit(put_and_keep).lower(ring).compile())


@pytest.mark.parametrize(
    ("env", "preset"),
    [("CartPole-v1", None), ("CartPole-v1", "vanilla"), (probes.Spot, None), (probes.Walk, None)],
)
@pytest.mark.slow
def test_replay_is_updated_in_place(env, preset):
    size = 150_000 if env is probes.Spot else 500_000
    feed = new_feed(env, preset, buffer_size=size, prioritized=True)
    state, learner = feed.state, feed.state.pair.learner
    both, ring = (state.published, state.learner), learner.ring
    if env is probes.Walk:
        lowered = feed._run.lower(*both, feed._world, state.memory, np.zeros(4, "i4"))
    else:
        width = packed_size(learner.model.frame_bytes, 1) // ring.word.itemsize
        rows = np.zeros((ring.chunk, ring.num_envs, width), ring.word)
        lowered = feed.stepper._absorb(1 if preset else None).lower(*both, rows)
    compiled, replay = lowered.compile(), state.learner.replay
    assert compiled.memory_analysis().alias_size_in_bytes >= replay.frames.nbytes
    assert not copies_of([replay.frames, replay.records, state.learner.sampler.tree[0]], compiled)


@pytest.mark.slow
def test_nothing_is_traced_again_in_a_run_or_for_another_seed(monkeypatch):
    traces, label = [], TemporalDifference.label
    monkeypatch.setattr(TemporalDifference, "label", lambda *a: traces.append(1) or label(*a))
    for seed in (0, 1):  # No other test has this shape, so none has compiled it.
        train("CartPole-v1", **SHORT | {"batch_size": 37}, seed=seed)
    assert traces == [1]


@pytest.mark.slow
def test_a_part_that_has_changed_is_traced_again():
    @dataclasses.dataclass
    class Bonus:
        size: float

        def __call__(self, ahead):
            return jax.numpy.ones(2) / 2, self.size

    rule, ends = Bonus(0.0), {"terminates": True}
    for rule.size in (1.0, 3.0):
        q = quick(probes.Constant, env_kwargs=ends, target=rule, steps=1000).last.q_values([0])
        np.testing.assert_allclose(q, 1 + rule.size, atol=0.1)


def test_one_instance_is_never_copied_and_is_evaluated_between_episodes():
    class Only(probes.Constant):
        t, abandoned, closed = 0, 0, False

        def reset(self, **options):
            self.abandoned += 0 < self.t < 5
            return super().reset(**options)

        def close(self):
            self.closed = True

    env = Only()
    run = train(env, steps=1000, eval_every=333, eval_episodes=2)
    evaluated = run.metrics["step"][~np.isnan(run.metrics["eval_return"])]
    assert evaluated.tolist() == [335, 670, 1000]
    assert (env.abandoned, env.closed, run.settings.num_envs) == (0, False, 1)


@pytest.mark.slow
def test_eval_env_and_init(tmp_path):
    settings = {"eval_env": lambda: probes.Constant(reward=3), "eval_every": 3000}
    first = quick(probes.Constant, **settings, scale_values=True, out=tmp_path)
    assert first.agent.score == 15
    second = train(probes.Constant, init=tmp_path, steps=640, gamma=0.9, learning_rate=1e-9)
    np.testing.assert_allclose(second.last.q_values([0]), first.last.q_values([0]), rtol=1e-4)
    with pytest.raises(dqnx.InputError, match="init agent has net_arch"):
        train(probes.Constant, init=first.agent, net_arch=[8])


def test_a_callback_sees_progress_and_can_stop():
    seen = []

    def callback(progress):
        seen.append((progress.steps, progress.agent.step, progress.eval_return is not None))
        return stop_at(1000)(progress)

    run = train("CartPole-v1", **SHORT, callback=callback)
    assert seen == [(504, 504, False), (1000, 1000, True)]
    assert (run.steps, run.stopped_by) == (1000, "callback")


def test_a_lucky_evaluation_does_not_meet_the_target():
    run = quick(probes.Coin, eval_every=100, eval_episodes=3, target_return=9)
    assert np.nanmax(run.metrics["eval_return"]) == 10
    assert run.stopped_by == "finished"
    assert quick(probes.Coin, eval_every=100, target_return=3).stopped_by == "target_return"


def test_long_evaluations_are_skipped_to_keep_to_their_share(tmp_path):
    def evaluated(run):
        return run.metrics["step"][np.isfinite(run.metrics["eval_return"])].tolist()

    # Each evaluation plays 10 episodes of 5 steps, which 250 steps of training pay for.
    settings = {"steps": 1000, "eval_every": 100, "eval_share": 0.2, "log_every": 100}
    assert evaluated(quick(probes.Constant, **settings)) == [100, 300, 600, 800, 1000]
    assert len(evaluated(quick(probes.Constant, **settings, target_return=99))) == 10
    quick(probes.Constant, **settings, callback=stop_at(400), out=tmp_path)
    resumed = dqnx.resume(tmp_path, env=probes.Constant, progress=False)
    assert evaluated(resumed) == [100, 300, 600, 800, 1000]


def test_evaluations_come_sooner_near_the_target():
    class Rising(probes.Probe):
        count = 0

        def move(self, action):
            self.count += 1
            return probes.ZERO, float(self.count > 1000), True, False, {}

    def evaluated(**settings):
        log = quick(Rising, steps=2000, eval_every=800, log_every=100, **settings).metrics
        return log["step"][np.isfinite(log["eval_return"])].tolist()

    assert evaluated() == evaluated(target_return=2.1) == [800, 1600, 2000]
    assert evaluated(target_return=1.9) == [800, 1100, 1300, 1500, 1600, 1800, 2000]


def test_evaluation_does_not_favour_short_episodes():
    class Uneven(probes.Probe):
        made = 0

        def begin(self):
            Uneven.made += 1
            self.length = 100 if Uneven.made % 2 else 1
            return probes.ZERO, {}

        def move(self, action):
            return probes.ZERO, 1, self.t == self.length, False, {}

    assert dqnx.evaluate(quick(Uneven, steps=32).agent, Uneven, episodes=30).mean == 50.5


def test_evaluation_ends_at_a_cap_and_says_so(caplog):
    agent = quick("CliffWalking-v1", steps=32).agent
    result = dqnx.evaluate(agent, episodes=1)
    assert (result.capped, result.lengths.tolist()) == (1, [10_000])
    assert "cap of 10,000 steps" in caplog.text


def test_evaluation_sets_predicted_q_beside_what_was_earned():
    result = dqnx.evaluate(quick(probes.Counter).agent, probes.Counter, episodes=2)
    assert result.earned == pytest.approx((2.71 + 1.9 + 1) / 3)
    assert result.predicted_q == pytest.approx(result.earned, abs=0.05)


def test_tally_carries_open_episodes_and_drops_abandoned_ones():
    def events(*steps):
        return b"".join(pack_event(0, *step) for step in steps)

    running = np.zeros((2, 1))
    assert "exploring_return" not in tally.summarize(events((1, FIRST), (2, 0)), running)
    steps = (4, ENDED), (50, FIRST), (1, FIRST), (2, ENDED | TERMINAL)
    row = tally.summarize(events(*steps), running)
    assert (row["exploring_return"], row["episode_length"], row["timeout_share"]) == (5, 2.5, 0.5)
    assert (
        tally.summarize(events((0, 0), (9, 0), (0, 0), (0, 0), (9, 0)), running)["reward_wait"]
        == 3.5
    )


def test_every_env_source_gives_the_same_run(probes_file):
    gym.register("Counter-v0", entry_point=probes.Counter)
    sources = ["Counter-v0", probes.Counter(), f"{probes_file}:Counter", "probes:Counter"]
    expected = quick(probes.Counter, steps=64).last
    assert all(same_weights(quick(env, steps=64).last, expected) for env in sources)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("reward", "At step 37, env 0: The reward is NaN"),
        ("observation", "At step 37, env 0: Entry 0 of observation is NaN"),
        ("infinity", "At step 37, env 0: Entry 0 of observation is infinite"),
    ],
)
def test_a_value_that_is_not_finite_stops_the_run(fault, words, tmp_path):
    with pytest.raises(dqnx.RunError, match=words):
        quick(lambda: probes.Faulty(fault), out=tmp_path)
    run = dqnx.resume(tmp_path, env=lambda: probes.Faulty(None), steps=100, progress=False)
    assert np.isfinite(run.last.q_values([1])).all()


def test_a_diverging_loss_stops_the_run():
    with pytest.raises(dqnx.RunError, match=r"loss is not finite at step \d+"):
        quick("CartPole-v1", optimizer="sgd", learning_rate=10, max_grad_norm=0)


@pytest.mark.slow
def test_workers_change_nothing():
    settings = {"steps": 400, "num_envs": 4}
    inside, outside = (quick("CartPole-v1", **settings, workers=n).last for n in (0, 2))
    assert same_weights(inside, outside)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("raise", "the simulator broke"), ("exit", "exit code 3"), ("reward", "step 73, env 0")],
)
@pytest.mark.slow
def test_a_failing_worker_ends_the_run_with_its_error(fault, words):
    with pytest.raises(dqnx.RunError, match=words):
        quick(lambda: probes.Faulty(fault), num_envs=2, workers=2)
