"""Times dqnx beside its peers, in turn, and prints ratios. Run nothing else meanwhile.

python benchmarks/run.py              # the parts that compare vector tasks
python benchmarks/run.py atari pong   # the parts that are named
"""

import argparse

from features import control, recall, rivals, sparse
from gpu import gpu
from logs import d3rlpy, logs, reading
from peers import atari, compiled, solve, start, variants, work
from scores import atari5, games, minatar, pong, rainbow, switches
from slow import cluster, few_steps, highway
from suite import suite
from width import calls, commands, lessons, long, memory, parallel, steps

PARTS = {
    part.__name__: part
    for group in (
        (start, work, solve, atari, variants, compiled, gpu),
        (suite, pong, games, atari5, minatar, rainbow, switches),
        (few_steps, highway, cluster, recall, control, sparse, rivals),
        (logs, d3rlpy, reading),
        (steps, calls, commands, long, parallel, lessons, memory),
    )
    for part in group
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
    parser.add_argument("--games", nargs="+", help="games, or tasks of a part")
    parser.add_argument("--only", nargs="+", help="cases of `steps` and `calls` with these words")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no part named {unknown.pop()}")
    for name in options.parts:
        PARTS[name](options)
