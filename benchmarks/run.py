"""Times dqnx beside its peers, in turn, and prints ratios. Run nothing else meanwhile.

python benchmarks/run.py              # the parts that compare vector tasks
python benchmarks/run.py atari pong   # the parts that are named
"""

import argparse
import json
import os
import sys
from statistics import geometric_mean, median

import width
from harness import HERE, command, job, new_folder, no_cache, ours, python_of, sb3, train_and_score
from zoo import THRESHOLDS, TUNED

CARTPOLE, PONG = "CartPole-v1", "PongNoFrameskip-v4"
ATARI_GOALS = {"Pong": 10, "Breakout": 30, "Boxing": 30}
MINATAR_GOALS = {"asterix": 26, "breakout": 15, "freeway": 50, "seaquest": 30, "space_invaders": 66}


def seeds(options):
    return range(options.first_seed, options.first_seed + options.seeds)


def solve(options):
    """Seconds to the threshold, whole command."""
    ratios, passed = [], 0
    for task, threshold in THRESHOLDS.items():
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
        # A peer that is cut off or never solves counts at that time, which is in its favour.
        fastest = options.give_up * own
        for library in options.peers:
            times = []
            for seed in seeds(options):
                if sum(t >= fastest for t in times) > options.seeds / 2:
                    times.append(fastest)  # the median is already decided
                    continue
                arguments = {"env": task, "settings": TUNED[task], "threshold": threshold}
                result = sb3(job="solve", library=library, seed=seed, limit=fastest, **arguments)
                print(f"  {task} {library} {result}")
                times.append(result["seconds"])
            fastest = min(fastest, median(times))
        ratios.append(fastest / own)
        print(f"{task}: dqnx {own:.1f} s, faster peer {fastest:.1f} s or more: {ratios[-1]:.1f}x")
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
    print(f"--help: {median(command('--help')[0] for _ in range(5)):.2f} s")
    own = ours(job="act", env=CARTPOLE, calls=20_000)["rate"]
    peer = sb3(
        job="act", library="stable_baselines3", env=CARTPOLE, settings={"steps": 1}, calls=5000
    )
    print(
        f"act: {1e6 / own:.0f} µs, SB3's predict {1e6 / peer['rate']:.0f} µs: "
        f"{own / peer['rate']:.1f}x"
    )


def atari(options):
    """Equal work with the Nature network."""
    settings = {"steps": 1200, "buffer_size": 10_000}
    equal_work(
        "Atari", PONG, settings, 200, ["stable_baselines3"], options.seeds, threads=[os.cpu_count()]
    )


def pong(options):
    """Seconds to a score of 18, whole command."""
    runs = []
    for seed in seeds(options):
        runs.append(train_and_score(PONG, "--target-return", 18, "--seed", seed, episodes=8))
        print(f"  {runs[-1]}")
    print(f"Pong to 18: median {median(run['seconds'] for run in runs):.0f} s")


def _scores(goals, name_of, options, episodes, agent=""):
    for game in options.games or goals:
        run = train_and_score(
            name_of(game), "--seed", options.first_seed, episodes=episodes, agent=agent
        )
        print(
            f"{game}: {run['score']:.1f} (goal {goals.get(game)}) "
            f"after {run['steps']:,} steps in {run['seconds']:.0f} s"
        )


def games(options):
    """The last agent's score after the default budget, with sticky actions."""
    _scores(ATARI_GOALS, "ALE/{}-v5".format, options, 16, "last.safetensors")


def minatar(options):
    """Scores after the default budget."""
    _scores(MINATAR_GOALS, "pgx/minatar-{}".format, options, 100)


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


def parallel(options):
    """Env workers, and a sweep on all cores against one run at a time."""
    alone, shared = (
        ours(
            job="rate",
            env=f"{HERE}/envs.py:Slow",
            warm_steps=400,
            settings={"steps": 2000, "workers": n},
        )["rate"]
        for n in (0, os.cpu_count())
    )
    print(f"Workers on an env of 5 ms a step: {shared / alone:.2f}x")
    flags = [CARTPOLE, "--steps", 50_000, "--out"]
    command("train", *flags, new_folder())
    single = median(command("train", *flags, new_folder(), "--seed", s)[0] for s in range(3))
    runs = 8
    one, every = (
        command("sweep", *flags, new_folder(), "--seeds", runs, "--jobs", jobs)[0] / runs
        for jobs in (1, os.cpu_count())
    )
    print(
        f"Sweep: {every:.1f} s a run; {single / every:.2f}x `dqnx train` in turn, "
        f"{one / every:.2f}x --jobs 1"
    )


def lessons(options):
    """Each lesson's whole command, with no cache."""
    for name in json.loads(command("lesson", "--json")[1].stdout):
        with no_cache():
            print(f"{name}: {command('lesson', name, '--out', new_folder())[0]:.1f} s")


def memory(options):
    """A million 84x84 steps: peak memory, and the time that checkpoints take."""
    print(job("side_memory.py", sys.executable))


def gpu(options):
    """The Nature update on JAX's and PyTorch's default devices."""
    own = job("side_gpu.py", sys.executable, side="dqnx", seconds=10)
    peer = job("side_gpu.py", python_of("peers"), side="torch", seconds=10)
    print(
        f"Updates a second: dqnx {own['rate']:,.0f} on {own['device']}, "
        f"PyTorch {peer['rate']:,.0f} on {peer['device']}: {own['rate'] / peer['rate']:.1f}x"
    )
    default = ours(job="rate", env=PONG, warm_steps=4096, settings={"steps": 32_768})
    print(f"The pixel default on Pong: {default['rate']:,.0f} steps a second")


PARTS = {
    f.__name__: f
    for f in (
        start,
        work,
        solve,
        atari,
        pong,
        games,
        variants,
        compiled,
        minatar,
        parallel,
        lessons,
        memory,
        gpu,
        width.steps,
        width.calls,
        width.commands,
        width.long,
    )
}

if __name__ == "__main__":
    listing = "\n".join(f"  {name:10}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["start", "work", "solve"])
    parser.add_argument("--seeds", type=int, default=3, help="seeds, or repeats of a timing")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--peers", nargs="+", default=["sbx", "stable_baselines3"])
    parser.add_argument(
        "--give-up", type=float, default=12, help="cut a peer at this times dqnx's time"
    )
    parser.add_argument("--games", nargs="+")
    parser.add_argument("--only", nargs="+", help="cases of `steps` and `calls` with these words")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no part named {unknown.pop()}")
    for name in options.parts:
        PARTS[name](options)
