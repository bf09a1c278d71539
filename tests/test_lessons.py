import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import dqnx
from dqnx.lessons import LESSONS

pytestmark = pytest.mark.slow
EXACT = [[3.122, 4.58], [3.122, 6.2], [4.58, 8], [6.2, 10]]


@pytest.fixture
def lesson(cli):
    def run(name):
        status, out, _ = cli("lesson", name, "--json")
        result = json.loads(out)
        assert status == 0 and Path(result["plot"]).read_bytes().startswith(b"\x89PNG")
        # Each table, as its rows' values by their first cell.
        tables = result["tables"].items()
        return {
            n: {(v := [*row.values()])[0]: v[1:] for row in rows} for n, rows in tables
        }, " ".join(result["shows"])

    return run


def test_the_list_and_the_printed_form(cli):
    assert [line.split()[0] for line in cli("lesson")[1].splitlines()] == list(LESSONS)
    assert "Did you mean 'double'" in cli("lesson", "doubel")[2]
    assert "Plot: here/cost.png" in cli("lesson", "cost", "--out", "here")[1]


def test_exact_values():
    np.testing.assert_allclose(dqnx.exact_q(gym.make("dqnx/Corridor-v0"), 0.9)[:4], EXACT)
    taxi = gym.make("Taxi-v4")
    start = taxi.unwrapped.initial_state_distrib
    assert dqnx.exact_q(taxi, 1.0).max(1) @ start == pytest.approx(7.93, abs=0.005)
    assert dqnx.exact_q(gym.make("FrozenLake-v1"), 1.0)[0].max() == pytest.approx(14 / 17)


def test_a_table_update_by_hand():
    table = dqnx.TabularQ(2, 3)
    table.q[:] = [5, 0, 0], [4, 7, 1]
    table.observe(0, 0, 2, 1, False)
    assert table.q[0].tolist() == pytest.approx([5.33, 0, 0])


def test_corridor(lesson):
    tables, shows = lesson("corridor")
    assert list(tables["training"]) == [50, 100, 150, 200, 250, 300]
    assert tables["final"][0] == pytest.approx([3.122] * 3 + [4.58] * 3, abs=0.1)
    assert tables["errors"]["right"][0]["high"] < 0.02
    assert "66 parameters" in shows and "greedy return is 7." in shows


def test_shared_weights(lesson):
    tables, shows = lesson("shared-weights")
    assert "in 1 state of the table, and in 5 of the network" in shows
    assert (
        tables["forgetting"]["network"][1]["low"]
        > tables["forgetting"]["network with replay"][1]["high"]
    )


def test_replay_buffer(lesson):
    figures = {
        name: row[0]["median"] for name, row in lesson("replay-buffer")[0]["figures"].items()
    }
    assert figures["batches with a duplicate"] == pytest.approx(
        figures["the same, by the birthday formula"], abs=0.03
    )
    assert abs(figures["correlation of neighbours in a batch"]) < 0.03


def test_no_target(lesson):
    tables, shows = lesson("no-target")
    rows = tables["corridor"]["no target"], *tables["trap"].values()
    corridor, with_target, without = (int(row[1].removesuffix(" of 10")) for row in rows)
    assert min(corridor, with_target) >= 8 and without <= 2
    assert "does no harm" in shows and "decides the outcome" in shows


def test_no_replay(lesson):
    replay, control, _ = lesson("no-replay")[0]["early_success"].values()
    assert replay[0]["high"] < 0.5 < 3 < control[0]["low"]


def test_longer_corridor(lesson):
    one_hot, number = lesson("longer-corridor")[0]["errors"].values()
    assert one_hot[0]["high"] < 0.02 and one_hot[1]["low"] > number[1]["high"]


def test_scalar_state(lesson):
    one_hot, number = lesson("scalar-state")[0]["inputs"].values()
    assert (one_hot[0], number[0]) == (130, 66) and number[1]["median"] > one_hot[1]["median"]


def test_double(lesson):
    plain, double = lesson("double")[0]["bias"].values()
    assert plain[1] >= 8 and double[0]["median"] < plain[0]["median"] / 2


def test_cost(lesson):
    tables, shows = lesson("cost")
    assert tables["work"]["one update"] == [3 * 112 + 32 + 130]
    assert tables["sizes"][1000] == [2000, 16_050, 66] and "from 34 states on" in shows


def test_fixed_point(lesson):
    tables, shows = lesson("fixed-point")
    assert tables["iteration"][2] == pytest.approx([1.9, 8.1, 0.9])
    assert "no overshoot at step sizes 0.1, 0.5, 1." in shows
