"""This module guesses how long a phase of a command will still take."""

import time
from collections.abc import Callable

_SHORTEST_S = 3  # Before so much time has passed, a guess would be noise.


class Pace:
    """A pace assumes that the rest of a phase goes as fast as its start."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began_s = clock, clock()

    def time_left(self, share_done: float) -> str:
        """Return the words to add to a line of progress, or nothing if it is too early to tell."""
        spent_s = self._clock() - self._began_s
        if spent_s < _SHORTEST_S or not 0 < share_done < 1:
            return ""
        left_s = spent_s * (1 - share_done) / share_done
        if left_s < 90:
            return f", about {max(5, 5 * round(left_s / 5))} s left"
        return f", about {round(left_s / 60)} min left"
