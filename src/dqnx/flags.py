"""What is known about a step, as bits."""

TERMINAL = 1  # nothing follows from it, so it is not bootstrapped
ENDED = 2  # its episode ended. Without TERMINAL: by a time limit. TERMINAL alone is a lost life.
FIRST = 4  # it does not continue this env's previous step
EXPLORED = 8  # its action was not the greedy one


def ending(terminated: object, truncated: object) -> int:
    return TERMINAL | ENDED if terminated else ENDED if truncated else 0
