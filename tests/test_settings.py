"""Settings: their layers, their couplings and their schedules."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dqnx
from dqnx.run import build
from dqnx.settings import PRESETS, Task, parse_settings, read_config, resolve, to_toml
from dqnx.settings.resolution import side_effects


@pytest.mark.parametrize(
    ("given", "companion", "plain"),
    [
        ({"temperature": 0.2}, "temperature_starts", 0),
        ({"max_shift": 0.1}, "shift_starts", 0),
        ({"shifted_share": 0.5}, "shift_starts", 0),
        ({"buffer_size": 50_000}, "forget_first", 0),
        ({"eval_every": 5000}, "eval_share", 0),
        ({"eval_episodes": 30}, "eval_share", 0),
        ({"n_steps": 4}, "n_steps_period", 0),
        ({"target_update_interval": 500}, "tau", 1),
    ],
)
def test_a_given_setting_drops_the_default_that_would_hold_it_back(given, companion, plain):
    def resolved(given):
        return getattr(resolve(Task("pixels"), None, given), companion)

    default = resolved({})
    assert resolved(given) == plain != default
    assert resolved(given | {companion: default}) == default


def test_schedules():
    assert dqnx.linear_schedule(1.0, 0.1, 1_000_000, 250_000) == pytest.approx(0.775)
    assert dqnx.linear_schedule(1.0, 0.1, 1_000_000, 2_000_000) == 0.1
    textbook = resolve(Task("vector"), "textbook", {})
    for episode in range(0, 400, 7):
        expected = max(0.05, 0.3 * (1 - episode / 300))
        assert build.epsilon_of(textbook).at(0, episode) == pytest.approx(expected)


def test_n_steps_falls_to_its_floor_unless_a_length_is_given():
    def lengths(**given):
        s = resolve(Task("pixels"), None, given)
        period = s.n_steps_period
        return [
            build.reader_of(s).length.whole_at(step)
            for step in (0, period - 1, period, 3 * period, 10**9)
        ]

    assert lengths() == [5, 5, 4, 2, 2]
    assert lengths(n_steps=3) == [3] * 5
    assert lengths(n_steps=1, n_steps_period=10) == [1] * 5


@pytest.mark.parametrize(
    "text",
    [
        b"steps = 100000\nlearning_rate = 0.001\n",
        b"\xef\xbb\xbfsteps = 1e5\r\nlearning-rate = 1e-3\r\n",
        b'[run]\nSteps = "100_000"\n[learning]\nlearning_rate = "1e-3" # small',
    ],
)
def test_a_config_as_people_save_it(text, tmp_path):
    (tmp_path / "c.toml").write_bytes(text)
    expected = {"steps": 100_000, "episodes": None, "learning_rate": 0.001}
    assert read_config(tmp_path / "c.toml") == (None, expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"steps = ", "not valid TOML"),
        (b"n-steps = 1\nn_steps = 2", "twice"),
        (b"\xff\xfe", "UTF-8"),
        (b"steps = 100.000", "ambiguous"),
        (b"gamma = 0.9\ndouble = True\n", "'double = True'. Write true and false in lower case"),
        ("head = “quantile”".encode(), "plain quotes"),
        (b"gamma = 0,95", "with a point"),
        (b"head = quantile", "in quotes"),
    ],
)
def test_a_config_that_cannot_be_read(text, words, tmp_path):
    (tmp_path / "c.toml").write_bytes(text)
    with pytest.raises(dqnx.InputError, match=words):
        read_config(tmp_path / "c.toml")


def test_letter_case_does_not_matter_in_a_config(tmp_path):
    (tmp_path / "c.toml").write_text('Preset = "vanilla"\n[Learning]\nGAMMA = 0.990')
    assert read_config(tmp_path / "c.toml") == ("vanilla", {"gamma": 0.99})


def test_an_older_config_gains_nothing_from_newer_defaults():
    preset, given = read_config(Path(__file__).with_name("fixtures") / "format-1/run/config.toml")
    settings = resolve(Task("pixels"), preset, given)
    assert (settings.pool_lines, settings.temperature, settings.max_shift) == (False, 0, 0)


VALUES = st.recursive(
    st.none() | st.text() | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(
    st.sampled_from(list(PRESETS)),
    st.sampled_from([Task("vector"), Task("grid"), Task("pixels"), Task("pixels", atari=True)]),
    st.dictionaries(st.text(min_size=1), VALUES, max_size=2),
)
def test_every_preset_survives_its_config_file(tmp_path_factory, preset, task, env_kwargs):
    settings = resolve(task, preset, {"env_kwargs": env_kwargs})
    path = tmp_path_factory.getbasetemp() / "config.toml"
    path.write_text(to_toml(settings), encoding="utf-8")
    assert resolve(task, *read_config(path)) == settings


def test_a_presets_period_takes_whole_rounds_of_the_envs():
    def period(preset=None, **given):
        return resolve(Task("vector"), preset, given).train_freq

    assert [period(num_envs=count) for count in (1, 3, 8, 14, 17, 100)] == [64, 63, 64, 70, 64, 64]
    assert period(num_envs=3, train_freq=64) == 64
    assert period("vanilla", num_envs=3) == 4


@pytest.mark.parametrize("kind", ["vector", "grid", "pixels"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_change_that_a_setting_causes_in_another_is_said(kind, preset):
    task = Task(kind)
    usual = resolve(task, preset, {}).as_dict()
    unusual = {"num_envs": 3, "head": "categorical", "scale_values": False, "steps": 777}
    for name, value in [*usual.items(), *unusual.items()]:
        given = parse_settings({name: value})
        s = resolve(task, preset, given)
        changed = {n for n, v in s.as_dict().items() if v != usual[n] and n not in given}
        said = {sentence.split()[4] for sentence in side_effects(task, preset, given, s)}
        assert said == changed - {"auto_stop"}  # The budget has a line of its own.


@pytest.mark.slow
def test_a_run_says_what_a_given_setting_has_changed(capsys):
    dqnx.train("CartPole-v1", steps=320, eval_every=0, target_update_interval=64)
    said = "Giving target_update_interval also sets tau to 1.0, in place of 0.2."
    assert said in capsys.readouterr().err.splitlines()


def test_none_turns_off_whatever_0_turns_off():
    given = {"max_grad_norm": "none", "idle_steps": None}
    assert parse_settings(given) == {"max_grad_norm": 0, "idle_steps": 0}
