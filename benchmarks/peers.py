"""dqnx beside other libraries: time to solve, and speed at equal work."""

import itertools
import os
import random
import sys
from statistics import geometric_mean, median

from harness import (
    CARTPOLE,
    HERE,
    PONG,
    command,
    job,
    new_folder,
    no_cache,
    ours,
    peer_to_target,
    python_of,
    sb3,
    seeds,
    timed,
    train_and_score,
)
from zoo import THRESHOLDS, TUNED, TUNED_PPO

ALGORITHMS = {"PPO": TUNED_PPO, "DQN": TUNED}


def solve(options):
    """Seconds to the threshold, whole command."""
    ratios, passed = [], 0
    for task in options.games or THRESHOLDS:
        threshold = THRESHOLDS[task]
        flags = ["--target-return", threshold]
        command("train", task, "--out", new_folder(), "--steps", 512)  # fills the cache
        runs = [
            train_and_score(task, *flags, "--seed", seed, episodes=100)
            for seed in range(options.first_seed, options.first_seed + 5)
        ]
        passed += sum(run["score"] >= threshold for run in runs)
        for run in runs:
            print(f"  {task} dqnx {run}")
        own = median(run["seconds"] for run in runs)
        # A peer that is cut off counts at that time, which is in its favour.
        fastest = options.give_up * own
        for (name, tuned), library in itertools.product(ALGORITHMS.items(), options.peers):
            times, peer = [], tuned[task] | {"algorithm": f"{library}.{name}"}
            for seed in seeds(options):
                if sum(t >= fastest for t in times) > options.seeds / 2:
                    times.append(fastest)  # the median is already decided
                    continue
                result = peer_to_target(task, threshold, peer, seed, fastest)
                print(f"  {task} {peer['algorithm']} {result}", flush=True)
                times.append(result["seconds"] if result.get("solved") else fastest)
            fastest = min(fastest, median(times))
        ratios.append(fastest / own)
        print(f"{task}: dqnx {own:.1f} s, fastest peer {fastest:.1f} s or more: {ratios[-1]:.1f}x")
    print(f"{passed} of {5 * len(ratios)} agents reach the threshold on 100 fresh episodes")
    print(f"Time to solve: {geometric_mean(ratios):.1f}x sooner")


def as_vanilla(settings):
    values = dict(settings, preset="vanilla")
    if "exploration_fraction" in values:
        values["epsilon_steps"] = int(values.pop("exploration_fraction") * values["steps"])
        values["epsilon_end"] = values.pop("exploration_final_eps")
    return values


def equal_work(title, env, settings, warm_steps, peers, repeats, own_changes=None, threads=(1,)):
    rates = {}
    for _ in range(repeats):
        shared = {"job": "rate", "env": env, "warm_steps": warm_steps}
        own = ours(**shared, settings=as_vanilla(settings) | (own_changes or {}))
        rates.setdefault("dqnx", []).append(own["rate"])
        for library in peers:
            for count in threads:
                result = sb3(**shared, library=library, settings=settings, threads=count)
                rates.setdefault(f"{library} ({count} threads)", []).append(result["rate"])
    own, *others = medians = [median(values) for values in rates.values()]
    listed = ", ".join(f"{name} {rate:,.0f}" for name, rate in zip(rates, medians, strict=True))
    print(f"{title}, steps a second: {listed}: {own / max(others):.1f}x")


def work(options):
    """Steps a second at equal work."""
    small, tuned = {"steps": 12_000, "net_arch": [64, 64]}, TUNED[CARTPOLE] | {"steps": 10_240}
    equal_work("Default settings, 64x64", CARTPOLE, small, 2000, options.peers, options.seeds)
    equal_work("Zoo settings, 256x256", CARTPOLE, tuned, 2048, options.peers, options.seeds)


def start(options):
    """Start-up, and acting on one observation."""

    def first_step():
        return command("train", f"{HERE}/envs.py:OneStep", "--out", new_folder())[0]

    with no_cache():
        cold = first_step()
    warm = median([first_step() for _ in range(4)][1:])
    print(f"The first step: after {cold:.2f} s with no cache, {warm:.2f} s the second time")
    imports, short = [], []
    for _ in range(8):
        imports.append(timed(sys.executable, "-c", "import jax, gymnasium")[0])
        flags = ["--steps", 512, "--learning-rate", random.uniform(1e-4, 1e-3)]
        short.append(command("train", CARTPOLE, "--out", new_folder(), *flags)[0])
    floor, own = median(imports[1:]), median(short[1:])
    print(f"512 steps at a new rate: {own:.2f} s, the imports {floor:.2f} s: {own / floor:.2f}x")
    print(f"--help: {median(command('--help')[0] for _ in range(5)):.2f} s")
    peer = sb3(
        job="act", library="stable_baselines3", env=CARTPOLE, settings={"steps": 1}, calls=5000
    )
    for preset in ("vanilla", "default"):
        own = ours(job="act", env=CARTPOLE, preset=preset, calls=20_000)["rate"]
        print(
            f"act, {preset}: {1e6 / own:.0f} µs, SB3's predict {1e6 / peer['rate']:.0f} µs: "
            f"{own / peer['rate']:.1f}x"
        )


def atari(options):
    """Equal work with the Nature network."""
    settings = {"steps": 1200, "buffer_size": 10_000}
    equal_work(
        "Atari", PONG, settings, 200, ["stable_baselines3"], options.seeds, threads=[os.cpu_count()]
    )


def variants(options):
    """QR-DQN against sb3-contrib's, and what priorities cost."""
    qr = {"head": "quantile", "quantiles": 200, "max_grad_norm": 0, "steps": 12_000}
    qr |= {
        "learning_rate": 5e-5,
        "adam_epsilon": 0.01 / 32,
        "epsilon_end": 0.01,
        "epsilon_steps": 60,
    }
    equal_work(
        "QR-DQN", CARTPOLE, {"steps": 3000}, 1000, ["sb3_contrib"], options.seeds, qr, (1, 2)
    )
    for size in (100_000, 1_000_000):
        settings = {"buffer_size": size, "learning_starts": size, "steps": size + 52_000}
        plain, prioritized = (
            ours(
                job="rate",
                env=CARTPOLE,
                warm_steps=size + 2000,
                settings=settings | {"prioritized": on},
            )["rate"]
            for on in (False, True)
        )
        print(f"Priorities with {size:,} steps stored: {plain / prioritized - 1:+.0%} time")


def compiled(options):
    """Equal work on gymnax's CartPole, against rejax."""
    for size, peer_steps in (10_000, 100_000), (100_000, 30_000):
        settings = {"preset": "vanilla", "steps": 400_000, "num_envs": 8, "buffer_size": size}
        settings |= {"train_freq": 8, "gradient_steps": 2}
        with no_cache():
            own = ours(
                python_of("gymnax"),
                job="rate",
                env="gymnax/CartPole-v1",
                settings=settings,
                warm_steps=8000,
            )
        peer = job("side_rejax.py", python_of("rejax"), steps=peer_steps, buffer_size=size)
        print(
            f"Replay of {size:,}: dqnx {own['rate']:,.0f} steps a second "
            f"(compiles in {own['warm_up']:.1f} s), "
            f"rejax {peer['rate']:,.0f} ({peer['warm_up']:.1f} s): "
            f"{own['rate'] / peer['rate']:.1f}x"
        )
