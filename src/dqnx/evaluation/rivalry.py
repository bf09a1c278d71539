"""Judges agents that learn by self-play, whose own returns say nothing."""

from dqnx.agent import Agent
from dqnx.evaluation.guests import invitation, with_opening
from dqnx.evaluation.judge import Judge
from dqnx.evaluation.matches import Lineup, Match, Matches
from dqnx.seeds import derive_seed
from dqnx.storage.metrics import EVAL_INFO, Row

OPENING_MOVES = 2
PLAYOFF_GAMES = 4  # for each of an evaluation's
AGAINST_EARLIER = f"{EVAL_INFO}points_against_earlier"


class RivalJudge(Judge):
    """`eval_return` is against random play. That soon stops telling agents apart, so each also
    plays the best of the earlier ones, and takes its place by the two results together."""

    evaluator: Matches

    def prefers(self, agent: Agent, leader: Agent, row: Row) -> bool:
        assert agent.score is not None and leader.score is not None
        row[AGAINST_EARLIER] = self._against(agent, leader, self.episodes).points
        stake = max(abs(agent.score), abs(leader.score)) or 1.0
        lead_on_random = (agent.score - leader.score) / stake / 2
        return row[AGAINST_EARLIER] - 0.5 + lead_on_random >= 0

    def playoff(self, last: Agent, leader: Agent, risk: float) -> float | None:
        match = self._against(last, leader, PLAYOFF_GAMES * self.episodes)
        # The last has learned more, so it stays unless it is a standard error behind.
        if match.points < 0.5 - 0.5 / len(match.returns) ** 0.5:
            return None
        return self.evaluator.greedy(last, self.episodes, derive_seed(self.seed, "playoff")).mean

    def _against(self, agent: Agent, other: Agent, games: int) -> Match:
        layout = agent.model.layout
        theirs, ours = (
            with_opening(i, layout, OPENING_MOVES) for i in (invitation(other, layout), None)
        )
        seed = derive_seed(self.seed, "earlier", agent.step, games)
        return self.evaluator.play(agent.model, agent, Lineup(theirs, ours), games, seed)
