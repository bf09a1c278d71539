import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import same_weights

import dqnx
from dqnx.cli.parser import parse
from dqnx.settings import parse_settings
from dqnx.settings.declaration import DECLARED, EVERYDAY


@pytest.mark.slow
def test_the_main_job(cli):
    status, out, progress = cli("train", "CartPole-v1", "--target-return", 475)
    assert status == 0 and "runs/CartPole-v1-1" in out
    assert "greedy" in progress and "exploring" in progress and "Diagnosis" not in progress
    names = {file.name for file in Path("runs/CartPole-v1-1").iterdir()}
    assert names >= {"config.toml", "metrics.csv", "best.safetensors", "last.safetensors"}
    result = json.loads(cli("eval", "runs/CartPole-v1-1", "--json")[1])
    assert "Fresh episodes confirm the target" in progress
    # The confirmation is a sample, so other episodes can fall a little short.
    assert result["mean"] >= 425 and len(result["returns"]) == 100


def test_a_config_repeats_its_run_and_flags_win(cli):
    words = ["train", "dqnx/Corridor-v0", "--quiet"]
    cli(*words, "--preset", "textbook", "--episodes", 20, "--env-kwargs", "length=4")
    assert cli(*words, "--config", "runs/dqnx-Corridor-v0-1/config.toml")[::2] == (0, "")
    assert same_weights(*(dqnx.load(f"runs/dqnx-Corridor-v0-{n}") for n in (1, 2)))
    cli(*words, "--config", "runs/dqnx-Corridor-v0-1/config.toml", "--steps", 50)
    assert dqnx.load("runs/dqnx-Corridor-v0-3").step == 50


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian CartPole-v1", "Did you mean 'train'"),
        ("train Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("train ALE/Pongg-v5", "Did you mean 'ALE/Pong-v5'"),
        ("train pgx/minatar-brekout", "Did you mean 'minatar-breakout'"),
        ("train nowhere.py:Env", "no file nowhere.py"),
        ("train CartPole-v1 --preset vanila", "Did you mean 'vanilla'"),
        ("train CartPole-v1 --learning-rat 1", "Did you mean '--learning-rate'"),
        ("train CartPole-v1 --total-timesteps 9", "dqnx has steps"),
        ("train CartPole-v1 --gamma 1.5", "gamma must be at least 0 and at most 1"),
        ("train CartPole-v1 --gamma nan", "gamma must be finite"),
        ("train CartPole-v1 --steps 1.5", "whole number"),
        ("train CartPole-v1 --steps 9 --episodes 9", "not both"),
        ("train CartPole-v1 --steps 900 --learning-starts 900", "No update would happen"),
        ("train CartPole-v1 --head quantil", "Did you mean 'quantile'"),
        ("train CartPole-v1 --v-min -1 --v-max 1", "categorical head's atoms"),
        ("train CartPole-v1 --target-return 9 --eval-every 0", "needs evaluation"),
        ("train CartPole-v1 --net-arch 1e6 1e6", "the network needs"),
        ("train ALE/Pong-v5 --buffer-size 1e9", "replay needs"),
        ("train CartPole-v1 --env-kwargs mass=2", "unexpected keyword argument 'mass'"),
        ("train CartPole-v1 --eval-env Acrobot-v1", "but eval_env has"),
        ("train CartPole-v1 --config missing.toml", "Cannot read the config file"),
        ("train CartPole-v1 --steps 100.000", "ambiguous. Write 100000"),
        ("train CartPole-v1 --net-arch 1,024", "without a thousands separator"),
        ("train CartPole-v1 --read-as image", "an image needs 2 to 4 axes"),
        ("train CartPole-v1 --read-as pole=numbers", "no key of the observation"),
        ("train PongDeterministic-v4", "PongNoFrameskip-v4"),
        ("train MiniGrid-Empty-5x5-v0", "package:MiniGrid-Empty-5x5-v0"),
        ("train", "required: env"),
        ("eval nothing", "does not exist"),
        ("resume .", "holds no run"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, words, message):
    status, out, errors = cli(*words.split())
    assert (status, out) == (2, "")
    assert message in errors and errors.count("\n") == 1
    assert not list(Path().iterdir())


def test_a_missing_extra_gets_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    status, _, errors = cli("train", "ALE/Pong-v5")
    assert status == 2 and 'pip install ".[atari]"' in errors


@pytest.mark.slow
def test_a_failed_run_has_status_1(cli, probes_file):
    status, _, errors = cli("train", f"{probes_file}:Faulty", "--env-kwargs", "fault=reward")
    assert status == 1 and "The reward is NaN" in errors and "Traceback" not in errors


@pytest.mark.parametrize(
    ("fault", "words"), [("sys.exit", "called sys.exit()"), ("file", "in move")]
)
def test_an_env_that_exits_or_misses_a_file_says_where_and_resumes(cli, probes_file, fault, words):
    env = f"{probes_file}:Faulty"
    status, _, errors = cli("train", env, "--env-kwargs", f"fault={fault}", "--out", "run")
    assert status == 1 and words in errors
    assert dqnx.load("run").step == 36 * 8
    assert cli("resume", "run", "--env", env, "--env-kwargs", "fault=None", "--steps", 400)[0] == 0


@pytest.mark.slow
def test_a_run_with_a_rule_of_ones_own_repeats_from_its_config(cli):
    Path("rules.py").write_text("from dqnx.learning.bellman import plain\n")
    words = ["train", "dqnx/Corridor-v0", "--target", "rules.py:plain", "--out"]
    cli(*words, "one", "--steps", 400)
    assert cli(*words, "two", "--config", "one/config.toml")[0] == 0
    assert same_weights(dqnx.load("one"), dqnx.load("two"))


def test_flags_as_people_type_them():
    assert parse(["train", "--double", "E"])[1]["env"] == "E"
    words = "train E --net_arch 8 4 --no-double --noisy --dueling false --target-return -1e2"
    options = parse([*words.split(), "--env-kwargs", "a=1", "b=[1, 2]", "c=x", "d=(3,)"])[1]
    expected = {"net_arch": (8, 4), "double": False, "noisy": True, "dueling": False}
    expected |= {"target_return": -100, "env_kwargs": {"a": 1, "b": [1, 2], "c": "x", "d": (3,)}}
    assert parse_settings({name: options[name] for name in expected}) == expected


def test_help_loads_nothing_heavy():
    code = "import sys, dqnx.cli; dqnx.cli.parser.build(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "dqnx.cli" in loaded.split()
    assert not {"jax", "matplotlib", "scipy", "rich"} & set(loaded.split())


def test_help_shows_the_everyday_settings_and_a_second_flag_all(capsys):
    def shown(flag):
        with pytest.raises(SystemExit):
            parse(["train", flag])
        words = capsys.readouterr().out.replace("-", "_").split()
        return {name for name in DECLARED if f"__{name}" in words}

    assert shown("--help") == set(EVERYDAY) and len(EVERYDAY) < 25
    assert shown("--help-all") == set(DECLARED)


def test_a_missing_extra_names_its_packages_for_an_install_with_no_source(cli, monkeypatch):
    class Absent:
        def find_spec(self, name, *_):
            if name == "pettingzoo":
                raise ModuleNotFoundError(name=name)

    for name in [name for name in sys.modules if name.startswith("pettingzoo")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [Absent(), *sys.meta_path])
    status, _, errors = cli("train", "pettingzoo.classic.tictactoe_v3:env")
    assert status == 2 and 'pip install "pettingzoo>=' in errors and '"pygame-ce"' in errors
