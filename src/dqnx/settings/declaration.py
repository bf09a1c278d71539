"""Every setting, declared once: it is the keyword, the flag, the TOML key and the docs' row.

The values here are plain DQN with everything optional off. Presets build on them.
"""

import dataclasses
import math
from typing import Any, Literal

# Replay numbers its frames in 32 bits, and a step can add two.
MAX_STEPS = 1_000_000_000


def _setting(
    group: str,
    default: Any,
    about: str,
    low: float = 0,
    high: float = MAX_STEPS,
    *,
    positive: bool = False,
    at_0: str = "",
    drops: str = "",
) -> Any:
    """`at_0` says what 0 means where that turns the setting off; `none` then means the same.

    Whoever gives this setting expects it to act as given, so a preset's value of the one that it
    `drops` does not apply.
    """
    about = f"{about.removesuffix('.')} (0: {at_0})." if at_0 else about
    rules = {"group": group, "about": about, "low": low, "high": high, "positive": positive}
    rules |= {"off_at_0": bool(at_0), "drops": drops}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, hash=False, metadata=rules)
    return dataclasses.field(default=default, metadata=rules)


def _group(name: str) -> Any:
    return lambda *rules, **more: _setting(name, *rules, **more)


_run, _learning, _exploring, _scaling, _network, _variant, _pixels = map(
    _group, ("run", "learning", "exploring", "scaling", "network", "variants", "pixels")
)
_memory, _actions = map(_group, ("memory", "actions"))
_ANY = (-math.inf, math.inf)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A run's resolved settings. Counts and periods are in transitions, summed over all envs."""

    steps: int | None = _run(100_000, "Transitions to collect.", 1)
    episodes: int | None = _run(None, "Episodes to play, in place of steps.", 1)
    minutes: float | None = _run(
        None, "A budget by the clock; with steps, whichever ends first.", positive=True
    )
    auto_stop: bool = _run(
        False,
        "Stop once the score levels off, after 0.4 to 10 times steps. Off if a budget is given.",
    )
    seed: int = _run(0, "Decides every random draw of the run.", 0, 2**63 - 1)
    num_envs: int = _run(1, "Copies of the env that step together.", 1, 65_536)
    env_kwargs: dict[str, Any] = _run({}, "Keyword arguments for the env.")  # noqa: RUF009
    read_as: str | dict[str, str] | None = _run(  # noqa: RUF009
        None, "Read the observation as numbers, symbols or image; or one of those for each key."
    )
    players: Literal["alone", "rivals", "team", "independent"] = _run(
        "alone", "How a game's seats learn. By default, as its rewards show in random play."
    )
    workers: int = _run(0, "Processes that step slow envs.", 0, 1024, at_0="this one")
    eval_every: int = _run(10_000, "Period of greedy evaluation.", at_0="off", drops="eval_share")
    eval_share: float = _run(
        0.0, "Skip evaluations while they exceed this share of the steps.", 0, 100, at_0="never"
    )
    eval_limit: float = _run(
        0.0, "Cut all evaluations short to stay within this share of the steps.", 0, 100, at_0="off"
    )
    eval_episodes: int = _run(10, "Episodes in one evaluation.", 1, 1_000_000, drops="eval_share")
    eval_max_steps: int = _run(
        0, "Cap on an evaluation episode (0: the env's time limit, or 10,000 if it has none)."
    )
    target_return: float | None = _run(
        None, "Stop once an evaluation reaches this and fresh episodes confirm it.", *_ANY
    )
    log_every: int = _run(2000, "Period of log rows and of the callback.", 1)
    checkpoint_every: int = _run(50_000, "Period of checkpoints.", at_0="only at a stop")
    tensorboard: bool = _run(False, "Also write the log for TensorBoard.")

    gamma: float = _learning(0.99, "Discount.", 0, 1)
    learning_rate: float = _learning(1e-4, "Step size at the start.", 0, 10, positive=True)
    learning_rate_steps: int = _learning(0, "The rate falls linearly over this long.", at_0="never")
    learning_rate_floor: float = _learning(
        0.1, "Share of the rate that is left after its fall.", 0, 1, positive=True
    )
    batch_size: int = _learning(32, "Transitions in one update.", 1, 1 << 20)
    buffer_size: int = _learning(
        1_000_000, "Transitions that replay holds.", 1, drops="forget_first"
    )
    forget_first: int = _learning(0, "This many of the first transitions leave replay early.")
    learning_starts: int = _learning(100, "Transitions collected before the first update.")
    train_freq: int = _learning(4, "Period of blocks of updates.", 1, 1 << 24)
    gradient_steps: int = _learning(1, "Updates in a block (-1: train_freq).", -1, 1 << 24)
    target_update_interval: int | None = _learning(
        10_000, "Period of target updates.", at_0="no target network", drops="tau"
    )
    target_update_episodes: int | None = _learning(None, "The same period, in episodes.", 1)
    tau: float = _learning(1.0, "How far a target update moves (1: a copy).", 0, 1, positive=True)
    n_steps: int = _learning(
        1, "Rewards summed before bootstrapping.", 1, 1000, drops="n_steps_period"
    )
    n_steps_period: int = _learning(
        0, "n_steps falls by one each time this has passed.", at_0="never"
    )
    n_steps_floor: int = _learning(1, "Where that fall ends.", 1, 1000)
    n_steps_greedy: bool = _learning(False, "End those sums before an action that was not greedy.")
    max_grad_norm: float = _learning(10.0, "Clip the gradient to this norm.", at_0="off")
    averaging: float = _learning(
        0.0, "The agent's weights are their mean over this share of the updates.", 0, 1, at_0="off"
    )
    optimizer: Literal["adam", "rmsprop", "sgd"] = _learning(
        "adam", "rmsprop is the centred form of Mnih et al. 2015."
    )
    adam_epsilon: float = _learning(1e-8, "Added to Adam's divisor.", 0, 1, positive=True)
    loss: Literal["huber", "squared"] = _learning(
        "huber", "Of the scalar head's TD error; squared is δ², not halved."
    )
    overlap: bool = _learning(False, "Step Python envs while learning, acting one block behind.")

    epsilon_start: float = _exploring(1.0, "Chance of a random action at the start.", 0, 1)
    epsilon_end: float = _exploring(0.05, "The same, once it has fallen.", 0, 1)
    epsilon_steps: int | None = _exploring(10_000, "ε falls linearly over this long.")
    epsilon_episodes: int | None = _exploring(None, "The same time, in episodes.")
    random_warmup: bool = _exploring(True, "Act at random until learning starts.")
    held_actions: float = _exploring(
        0.0, "Share of the time in which random actions are held for many steps.", 0, 1
    )
    held_search: float = _exploring(
        1.0, "The share of envs that hold them until rewards are found.", 0, 1
    )
    temperature: float = _exploring(
        0.0,
        "Draw actions from a softmax of Q at this temperature, in value units.",
        at_0="the best",
        drops="temperature_starts",
    )
    temperature_starts: int = _exploring(0, "It is 0 until this step, and full at twice it.")
    novelty: bool = _exploring(False, "Half of the envs head for what has been tried least.")
    hindsight: bool = _exploring(
        False, "Also learn from steps as if what they achieved had been the goal. On for goal envs."
    )
    hindsight_share: float = _exploring(
        0.8, "Share of the replayed steps that get such a goal.", 0, 1
    )

    scale_observations: bool = _scaling(False, "Standardize inputs by running statistics.")
    scale_values: bool = _scaling(False, "Learn values in a unit that follows their size.")
    value_size: float = _scaling(
        10.0,
        "Their size in that unit: more is more exact, and less needs fewer updates.",
        0.01,
        1000,
    )
    clip_rewards: bool = _scaling(False, "Learn from rewards clipped to [-1, 1].")

    net_arch: tuple[int, ...] = _network((64, 64), "Widths of the dense layers.", 1)
    conv_arch: tuple[tuple[int, int, int], ...] = _network(
        ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "Channels, kernel and stride of each convolution.", 1
    )
    pool_lines: bool = _network(
        False, "Keep only the last convolution's maximum along each row and each column."
    )
    normalize: bool = _network(False, "Dense layers use RMS normalization and a leaky ReLU.")
    init_range: float = _network(
        0.0, "Weights start uniform in ± this, biases at 0 (0: both in ±1/√inputs)."
    )
    conv_init: float = _network(
        0.0, "Without init_range, kernels start in ± this/√inputs, biases at 0.", at_0="off"
    )
    frame_stack: int = _network(1, "Observations that the agent sees at once.", 1, 256)

    memory: bool = _memory(False, "Give the network a recurrent state, and its own last action.")
    memory_units: int = _memory(32, "Complex numbers in that state.", 1, 4096)
    memory_width: int = _memory(128, "Width of the dense layer that reads it.", 1, 1 << 16)
    sequence_length: int = _memory(
        0, "Replay runs of this many steps, with λ-returns.", 0, 4096, at_0="n-step returns"
    )
    trace_decay: float = _memory(0.8, "The λ of those returns.", 0, 1)

    bins: int = _actions(
        5, "Values for each dimension of a continuous action.", 2, 1024, drops="bin_power"
    )
    bin_power: float = _actions(1.0, "Above 1, the bins lie closer together near 0.", 1, 8)
    bin_detail: float = _actions(
        0.0,
        "Q over the bins is a polynomial, each order weighted this much less.",
        0,
        1,
        at_0="off",
    )
    max_joint_actions: int = _actions(
        4096, "With more combinations, each dimension has its own row of Q-values.", 0, 1 << 20
    )

    double: bool = _variant(False, "The online network picks the next action.")
    dueling: bool = _variant(False, "Q is a state value plus centred advantages.")
    noisy: bool = _variant(False, "Learned factorized noise on the dense layers.")
    prioritized: bool = _variant(False, "Sample in proportion to the last error.")
    priority_alpha: float = _variant(0.5, "Exponent of priorities.", 0, 1)
    priority_beta: float = _variant(0.4, "Exponent of importance weights at the start.", 0, 1)
    priority_beta_steps: int = _variant(1_000_000, "That exponent rises to 1 over this long.")
    munchausen: bool = _variant(False, "Add the scaled log-policy to the reward.")
    munchausen_alpha: float = _variant(0.9, "Weight of that log-policy.", 0, 1)
    munchausen_tau: float = _variant(0.03, "Its temperature, in value units.", positive=True)
    conservatism: float = _variant(
        0.0, "Weight of CQL's term, which lowers the Q of actions that replay lacks.", at_0="off"
    )
    conservatism_tau: float = _variant(0.15, "Its temperature, in value units.", positive=True)
    favour_good: float = _variant(
        0.0, "How sharply fit prefers a log's better episodes and their states.", 0, 100, at_0="off"
    )
    head: Literal["scalar", "categorical", "quantile", "implicit"] = _variant(
        "scalar", "What is learned: the mean, C51, QR-DQN or IQN."
    )
    atoms: int = _variant(51, "Atoms of the categorical head.", 2, 1024)
    v_min: float | None = _variant(None, "Lowest atom (unset: follows the returns seen).", *_ANY)
    v_max: float | None = _variant(None, "Highest atom (unset: follows the returns seen).", *_ANY)
    quantiles: int = _variant(32, "Quantiles of the quantile and implicit heads.", 1, 1024)

    max_image_size: int = _pixels(0, "Shrink larger images by a whole factor to fit.", at_0="off")
    atari_size: int = _pixels(84, "Side of an Atari frame.", 16, 160)
    still_weight: float = _pixels(
        1.0, "Weight of what stacked images share, against what moves between them.", 0, 1
    )
    max_shift: float = _pixels(
        0.0,
        "Learn from images moved at random by up to this share of their side.",
        0,
        0.25,
        drops="shift_starts",
    )
    shifted_share: float = _pixels(
        0.3, "Share of the updates whose images are moved.", 0, 1, drops="shift_starts"
    )
    shift_starts: int = _pixels(0, "That share is 0 until this step, and full at twice it.")
    life_loss: bool = _pixels(False, "In Atari, a lost life ends the return that is learned.")
    idle_steps: int = _pixels(2500, "Cut an Atari game after this long unrewarded.", at_0="never")

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DECLARED}


DECLARED = {field.name: field for field in dataclasses.fields(Settings)}

# Each pair says one thing in two units. Giving one unsets the other.
TWINS = (
    ("steps", "episodes"),
    ("epsilon_steps", "epsilon_episodes"),
    ("target_update_interval", "target_update_episodes"),
)

# What people usually set. `dqnx train --help` shows only these.
EVERYDAY = (
    *("steps", "minutes", "seed", "target_return", "num_envs", "workers", "env_kwargs", "read_as"),
    *("eval_every", "eval_episodes", "checkpoint_every", "tensorboard"),
    *("gamma", "learning_rate", "batch_size", "buffer_size", "n_steps"),
    *("epsilon_end", "epsilon_steps", "net_arch", "frame_stack", "head"),
    *("memory", "bins"),
)
