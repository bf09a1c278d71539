"""Reading and writing logs."""

import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logged import ORDERS, read, steps_of

import dqnx
from dqnx.logs.cells import escaped
from dqnx.logs.frames import framed
from dqnx.logs.interface import LogInterface
from dqnx.storage.tables import write_table

STEPS = [
    ((4, "sun"), "none", 1.5, False, (2.5, "rain")),
    ((2.5, "rain"), "large", -2, False, (7, "sun")),
    ((7, "sun"), "none", 3, True, None),
    ((0, "rain"), "large", -0.25, False, (5, "snow")),
    ((5, "snow"), "small", 4, False, (6, "rain")),
]
HEADER, *ROWS = ORDERS.splitlines()


def lines(*rows):
    return "\n".join(rows) + "\n"


def layout_of(data, **settings):
    return LogInterface(data.log).layout(dqnx.Settings(**settings))


SAVED_AS = {
    "clean": ORDERS,
    "semicolons": ORDERS.replace(",", ";"),
    "tabs": ORDERS.replace(",", "\t"),
    "windows": "\ufeff" + ORDERS.replace("\n", "\r\n"),
    "upper case": lines(HEADER.upper(), *ROWS),
    "spaces": ORDERS.replace(",", " , "),
    "quotes": lines(*('"' + row.replace(",", '","') + '"' for row in (HEADER, *ROWS))),
    "empty rows": lines("", HEADER, *ROWS[:2], "", ",,,,,", *ROWS[2:], ",,,,,", " "),
    "title": lines("Orders of 2024", "", HEADER, *ROWS),
    "title in cells": lines("Orders,,,,,", "Exported,today,,,,", ",,,,,", HEADER, *ROWS),
    "interleaved": lines(HEADER, *(ROWS[i] for i in (3, 0, 1, 4, 5, 2))),
    "index": lines("," + HEADER, *(f"{i},{row}," for i, row in enumerate(ROWS))),
    "flags in words": ORDERS.replace(",0\n", ",No\n").replace(",1\n", ",TRUE\n"),
    "two spellings": ORDERS.replace("6,rain", "6, RAIN").replace("4,sun", "4,sun "),
    "ids in words": ORDERS.replace("\n1,", "\naB,").replace("\n2,", "\nab,"),
    "long ids": ORDERS.replace("\n1,", f"\n{2**60},").replace("\n2,", f"\n{2**60 + 1},"),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, tmp_path):
    data = read(tmp_path, text)
    assert steps_of(data) == STEPS
    assert (len(data), data.episodes, data.returns.tolist()) == (6, 2, [2.5, 5.75])


def test_other_sources_and_options_give_the_same_steps(tmp_path):
    frame = pd.read_csv(io.StringIO(ORDERS))
    frame.iloc[::-1].iloc[::-1].to_csv(tmp_path / "pandas.csv")
    import duckdb

    duckdb.from_df(frame).write_parquet(str(tmp_path / "log.parquet"))
    commas = ORDERS.replace(",", ";").replace(".", ",")
    named = ORDERS.replace("Action", "Order").replace("Reward", "Profit").replace("Episode", "Shop")
    for data in (
        *map(dqnx.Dataset.read, (frame, tmp_path / "pandas.csv", tmp_path / "log.parquet")),
        dqnx.Dataset.read(frame.astype({"Weather": "category", "Terminated": bool})),
        read(tmp_path, commas, decimal=","),
        read(tmp_path, ORDERS.encode("utf-16"), encoding="UTF-16"),
        read(tmp_path, named, action="order", reward="Profit", episode="Shop"),
        read(tmp_path, ORDERS, name="log[1]*.csv"),
    ):
        assert steps_of(data) == STEPS


def test_ends_says_what_the_last_row_is(tmp_path):
    text = lines(*(row.rpartition(",")[0] for row in (HEADER, *ROWS)))
    assert steps_of(read(tmp_path, text, ends="cut")) == [*STEPS[:2], *STEPS[3:]]
    last = ((6, "rain"), "none", 2, True, None)
    assert steps_of(read(tmp_path, text, ends="terminal")) == [*STEPS, last]


def test_next_columns_are_never_part_of_the_observation(tmp_path):
    data = read(tmp_path, "episode,x,next_x,action,reward\n1,0,1,0,5\n1,1,2,1,6\n", ends="cut")
    assert steps_of(data) == [((0,), 0, 5, False, (1,)), ((1,), 1, 6, False, (2,))]


BROKEN = [
    (ORDERS.replace(",", ";").replace(".", ","), r"Row 2 .*'2,5' in 'Stock'.*decimal=\",\""),
    (ORDERS.replace("-0.25", ""), "Row 4 .*an empty cell in 'Reward'.*fill it in"),
    (ORDERS.replace("snow", " "), "Row 5 .*an empty cell in 'Weather'"),
    (ORDERS.replace("2,5,", "2,n/a,"), "Row 5 .*'n/a' in 'Stock'.*categories="),
    (ORDERS.replace("2,5,", "2,NaN,"), "Row 5 .*'NaN' in 'Stock'"),
    (ORDERS.replace("-2,0", "-2 €,0"), "Row 2 .*'Reward'.*plain numbers"),
    (ORDERS.replace("-2,0", "1e30,0"), "Row 2 .*'Reward'.*too large"),
    (ORDERS.replace("-2,0", "-2,1"), "Row 2 .*'Terminated'.*goes on in row 3.*id of its own"),
    (ORDERS.replace("-2,0", "-2,2"), "Row 2 .*'Terminated'.*true or false"),
    (ORDERS.replace("snow", "2024-01-05"), "Row 5 .*'Weather'.*observation="),
    (ORDERS.replace("2,5,snow,small,4,0", "2,5,snow"), "Row 5 .*an empty cell"),
    (ORDERS.replace("1,2.5,", "1,2,5,"), "Row 2 .*more cells than"),
    (ORDERS + "Total,,,,8.25,\n", "Row 7 .*an empty cell"),
    (ORDERS + ORDERS, "Row 7 "),
    (ORDERS.replace("Action", "Actions"), "no column 'action'.*Did you mean 'Actions'.*action="),
    (ORDERS.replace("Terminated", "Done"), "no column 'terminated'.*ends="),
    (ORDERS.replace("Weather", "STOCK"), "Several columns are called"),
    (ORDERS.replace("Stock", "Probability"), "Row 1 .*'Probability'.*at most 1"),
    (ORDERS.replace("snow", "sné").encode("latin-1"), "UTF-8"),
    (lines(HEADER), "no rows"),
    ("", "no column"),
]


@pytest.mark.parametrize(("text", "message"), BROKEN, ids=range(len(BROKEN)))
def test_what_is_broken_is_named_with_its_row_and_its_cure(text, message, tmp_path):
    with pytest.raises(dqnx.InputError, match=message):
        read(tmp_path, text)


def test_a_point_is_refused_beside_decimal_commas(tmp_path):
    with pytest.raises(dqnx.InputError, match=r"Row 2 .*has no point"):
        read(tmp_path, ORDERS.replace(",", ";"), decimal=",")


@settings(max_examples=15)
@given(st.text("=+-@'\"; ()*,ax-#1", min_size=1, max_size=12).map(lambda text: text.strip() + "b"))
def test_any_name_is_only_a_name_when_written_and_read(tmp_path_factory, name):
    columns = {"episode": [0, 0], name: [1.5, 2.5], "action": [0, 1], "reward": [-1, 1]}
    for suffix in ".csv", ".parquet":
        path = tmp_path_factory.mktemp("names") / f"log{suffix}"
        write_table(path, {key: np.array(values) for key, values in columns.items()})
        data = dqnx.Dataset.read(path, ends="cut")
        assert data.columns == (name,) and steps_of(data) == [((1.5,), 0, -1, False, (2.5,))]
    assert escaped(name).lstrip()[0] not in "=+-@"


@settings(max_examples=20)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=25), st.randoms())
def test_episodes_may_be_interleaved_in_any_way(ids, random):
    terminal = {episode: random.random() < 0.5 for episode in ids} | {ids[0]: True}
    last = {episode: row for row, episode in enumerate(ids)}
    ends = [terminal[episode] and last[episode] == row for row, episode in enumerate(ids)]
    rows = np.arange(len(ids))
    table = {"episode": ids, "x": rows, "action": rows % 2, "reward": rows, "terminated": ends}
    wanted = [
        ((row,), row % 2, row, ends[row], None if ends[row] else (ids.index(episode, row + 1),))
        for episode, row in sorted(zip(ids, rows, strict=True))
        if ends[row] or row != last[episode]
    ]
    assert steps_of(dqnx.Dataset.read(pd.DataFrame(table))) == wanted


def test_columns_become_numbers_categories_and_action_words(tmp_path):
    layout = layout_of(read(tmp_path, ORDERS))
    assert [part.categories for part in layout.parts] == [(), ("rain", "snow", "sun")]
    assert [layout.actions.action(index) for index in range(3)] == ["large", "none", "small"]
    frame = layout.encode([2.5, "snow"])
    assert frame == layout.encode({"weather": " Snow", "STOCK": 2.5, "other": None})
    assert frame == layout.encode(pd.Series({"Stock": "2.5", "Weather": "snow"}))
    for row, message in [
        ([2.5, "snwo"], "Did you mean 'snow'"),
        ({"Stok": 1, "Weather": "sun"}, "'Stock' is missing.*'Stok'"),
        ([1, "sun", 3], "2 values"),
    ]:
        with pytest.raises(dqnx.InputError, match=message):
            layout.encode(row)
    as_names = layout_of(read(tmp_path, ORDERS, categories="stock"))
    assert as_names.parts[0].categories == ("0", "2.5", "4", "5", "6", "7")


def test_masks_are_checked_against_the_logged_actions(tmp_path):
    text = "episode,x,action,reward,mask_0,mask_1,mask_2\n1,0.5,1,0,0,1,1\n1,1.5,0,1,1,1,0\n"
    data = read(tmp_path, text, ends="terminal")
    layout = layout_of(data)
    assert layout.decode(framed(data.log, layout).seen)["mask"].tolist() == [[0, 1, 1], [1, 1, 0]]
    broken = read(tmp_path, text.replace("1.5,0", "1.5,2"), ends="terminal")
    with pytest.raises(dqnx.InputError, match=r"log.csv: Row 2 .*mask forbids"):
        framed(broken.log, layout)


def test_many_amounts_are_cut_into_bins_and_few_are_kept():
    zeros, amounts = np.zeros(200), np.linspace(0, 8, 200)
    data = dqnx.Dataset(zeros, np.c_[amounts, 10 * (amounts > 4)], zeros, zeros, zeros + 1)
    layout = layout_of(data, bins=5)
    assert layout.actions.each_values == [(0, 2, 4, 6, 8), (0, 10)]
    chosen = layout.actions.actions(framed(data.log, layout).action)
    assert np.abs(chosen - data.log.episodes.action).max() <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0, np.nan, 0]}, r"rewards\[1\] is nan"),
        ({"observations": [[0], [1], [np.inf]]}, r"observations\[2, 0\] is inf"),
        ({"actions": [0, 1]}, "actions has 2 rows, and rewards has 3"),
        ({"terminated": [0, 2, 0]}, r"terminated\[1\] is 2"),
        ({"next_observations": [0, 1, 2]}, "next_observations has"),
        ({"probabilities": [1, 0, 1]}, r"probabilities\[1\]"),
        ({"masks": [[1, 1]] * 3}, "next_masks"),
    ],
)
def test_broken_arrays_are_refused(change, message):
    arrays = {"observations": [[0], [1], [2]], "next_observations": [[1], [2], [3]]}
    arrays |= {"actions": [0, 1, 0], "rewards": [0, 0, 1], "terminated": [0, 0, 1]}
    with pytest.raises(dqnx.InputError, match=message):
        dqnx.Dataset(**arrays | change)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_needs_no_env(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = gym.spaces.Dict(place=gym.spaces.Discrete(9), speed=gym.spaces.Box(0, 9, (2,)))
    seen = {"place": np.arange(3), "speed": np.ones((3, 2), np.float32)}
    infos = {"action_mask": np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1]])}
    episodes = [
        EpisodeBuffer(None, None, None, seen, [2, 1], [1.0, 2.0], [False, ends], [False] * 2, infos)
        for ends in (True, False)
    ]
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(3)}
    minari.create_dataset_from_buffers("own/walk-v0", episodes, **spaces)

    data = dqnx.Dataset.read("minari:own/walk-v0")
    layout = layout_of(data)
    steps = framed(data.log, layout)
    following = layout.decode(steps.seen[steps.after])
    assert following["symbols"].ravel().tolist() == [1, 2, 1, 2] and layout.masked
    assert (steps.flags & 1).tolist() == [0, 1, 0, 0] and data.returns.tolist() == [3, 3]
    with pytest.raises(dqnx.InputError, match="minari list local"):
        dqnx.Dataset.read("minari:own/other-v0")
