"""What a network costs, counted from its real layers."""

import jax
import numpy as np

from dqnx.envs.corridor import Corridor
from dqnx.lessons.common import textbook
from dqnx.lessons.result import Result, Table
from dqnx.reports.curves import new_plot

LENGTHS = (5, 10, 50, 100, 1000)
TABLE_UPDATE = 2  # r + γ·max Q, and Q + α·δ


def run() -> Result:
    learner = textbook(Corridor(), 0)
    matrices = [leaf for leaf in jax.tree.leaves(learner.agent.network) if leaf.ndim == 2]
    forward, updates = sum(m.size for m in matrices), learner.settings.gradient_steps
    work = {
        "target network, forward": forward,
        "online network, forward": forward,
        "gradient of the weights": forward,
        "gradient of the hidden layer": forward - matrices[0].size,
        "moving each parameter": learner.agent.parameters,
    }
    update = sum(work.values())
    work |= {"one update": update, f"one env step ({updates} updates)": updates * update}

    def parameters(length: int, scalar: bool) -> int:
        return textbook(Corridor(length, scalar), 0).agent.parameters

    actions, number = matrices[-1].shape[1], parameters(LENGTHS[0], scalar=True)
    sizes = [(n, actions * n, parameters(n, False), parameters(n, True)) for n in LENGTHS]
    slope = (sizes[1][2] - sizes[0][2]) // (LENGTHS[1] - LENGTHS[0])
    header = ("states", "table entries", "one-hot network", "one-number network")
    figure, (ax,) = new_plot(1)
    ax.loglog(LENGTHS, np.array(sizes)[:, 1:], ".-", label=header[1:])
    ax.set(title="Numbers to store", xlabel="states")
    ax.legend(frameon=False)
    return Result(
        {
            "work": Table(
                "Multiply-accumulates of the textbook network",
                ("part", "count"),
                [*work.items(), ("a table update", TABLE_UPDATE)],
            ),
            "sizes": Table("Parameters against entries", header, sizes),
        },
        [
            f"One update costs {update / TABLE_UPDATE:.0f} times a table's.",
            f"With one number as input the network keeps its {number} parameters, so it is the "
            f"smaller from {number // actions + 1} states on.",
            f"Each one-hot state adds {slope} parameters, the hidden layer's width, and "
            f"{actions} entries. "
            f"So that network {'never gets' if slope >= actions else 'gets'} there.",
        ],
        figure,
    )
