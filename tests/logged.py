"""Small logs whose right answers are known."""

import numpy as np

import dqnx

ORDERS = """\
Episode,Stock,Weather,Action,Reward,Terminated
1,4,sun,none,1.5,0
1,2.5,rain,large,-2,0
1,7,sun,none,3,1
2,0,rain,large,-0.25,0
2,5,snow,small,4,0
2,6,rain,none,2,0
"""
# Every fit of the tests that has these shares its compiled code.
SMALL = {"net_arch": [32], "batch_size": 64, "gamma": 0.9, "progress": False}


def read(tmp_path, text, name="log.csv", **keywords):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return dqnx.Dataset.read(tmp_path / name, **keywords)


def steps_of(data):
    """(observation, action, reward, terminal, next observation) for each step."""
    steps = data.log.episodes

    def row(index):
        return tuple(steps.seen[0][name][index] for name in data.columns)

    return [
        (row(before), *action, reward, bool(flags & 1), None if flags & 1 else row(after))
        for before, after, action, reward, flags in zip(
            steps.before, steps.after, steps.action, steps.reward, steps.flags, strict=True
        )
    ]


class Chain:
    """A random task with a few states, in which every step may be the last."""

    def __init__(self, seed, states=4, actions=2, ending=0.15):
        self.draws = draws = np.random.default_rng(seed)
        self.moves = draws.dirichlet(np.ones(states), (states, actions))
        self.rewards, self.ending = draws.uniform(-1, 2, (states, actions)), ending

    def log(self, episodes, policy=None, limit=1000):
        """The arguments of `Dataset`. `policy` has each state's chances of the actions."""
        states, actions = self.rewards.shape
        policy = np.full((states, actions), 1 / actions) if policy is None else policy
        draws, rows = self.draws, []
        for _ in range(episodes):
            state = 0
            for time in range(limit):
                action = (policy[state].cumsum() > draws.random()).argmax()
                following = (self.moves[state, action].cumsum() > draws.random()).argmax()
                reward, ends = self.rewards[state, action] + draws.normal(0, 0.3), self.ends()
                cut = time == limit - 1
                rows.append((state, action, reward, following, ends, cut, policy[state, action]))
                if ends:
                    break
                state = following
        names = "observations actions rewards next_observations terminated truncated probabilities"
        return dict(zip(names.split(), map(np.array, zip(*rows, strict=True)), strict=True))

    def ends(self):
        return self.draws.random() < self.ending

    def values(self, policy, gamma):
        moves = np.einsum("sa,sat->st", policy, self.moves) * gamma * (1 - self.ending)
        return np.linalg.solve(np.eye(len(moves)) - moves, (policy * self.rewards).sum(1))

    def best_values(self, gamma):
        values = np.zeros(len(self.moves))
        for _ in range(300):
            values = (self.rewards + gamma * (1 - self.ending) * self.moves @ values).max(1)
        return values

    def policy_of(self, agent):
        return np.eye(self.rewards.shape[1])[agent.act(np.arange(len(self.moves)))]
