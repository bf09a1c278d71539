"""The time that a run has left, from its pace so far."""

import math

from dqnx.run.plateau import LONGEST
from dqnx.settings import Settings
from dqnx.storage.metrics import Row

# A pace over less time says little.
LEAST_SECONDS = 2.0


class Forecast:
    def __init__(self, settings: Settings):
        self.settings = settings
        self._began_at: float | None = None
        self._since: tuple[float, float] | None = None  # the count and the seconds

    def words(self, row: Row) -> str:
        """Nothing until it can tell. The pace counts from the first step that it sees taken,
        which leaves out compiling, and whatever came before a resume."""
        s, now = self.settings, row["seconds"]
        done, total = (row["step"], s.steps) if s.steps else (row["episodes"], s.episodes or 0)
        if self._began_at is None:
            self._began_at = done
        if self._since is None and done > self._began_at:
            self._since = done, now
        overtime = s.auto_stop and done >= total
        left = max(60 * (s.minutes or math.inf) - now, 0)
        if self._since and done > self._since[0] and now - self._since[1] >= LEAST_SECONDS:
            each = (now - self._since[1]) / (done - self._since[0])
            left = min(left, each * (total * (LONGEST if overtime else 1) - done))
        if not 0 < left < math.inf:
            return ""
        doubt = "at most " if overtime else "about " if s.auto_stop else ""
        return f"{doubt}{_duration(left)} left"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
