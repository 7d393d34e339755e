"""A vector clock says which work is certainly finished, as far as one thread or stream can know.

Its keys are the agents that touch device memory: streams, and threads that make transfers. An agent numbers its work,
and the clock has the last number that is finished. A clock is never changed, so it can be shared.
"""

from collections.abc import Mapping

Agent = tuple[int, str, int]  # the number of the process, "stream" or "thread", and a number within the process
VectorClock = Mapping[Agent, int]

NOTHING: VectorClock = {}


def joined(one: VectorClock, other: VectorClock) -> VectorClock:
    if one is other or not other:
        return one
    newer = {agent: count for agent, count in other.items() if count > one.get(agent, 0)}
    return {**one, **newer} if newer else one


class Stamped(bytes):
    """This message also carries its sender's clock."""

    clock: VectorClock
