import pytest

from dqnx.settings import Task, resolve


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
