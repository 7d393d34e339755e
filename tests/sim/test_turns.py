"""Turns run side by side, and a run is the same however many do. The processes here are only scripts."""

import random

from hypothesis import given
from hypothesis import strategies as st

from ascendsim.protocol.messages import Turn
from ascendsim.sim.turns import Process, Turns
from ascendsim.sim.world import World


class Scripted:
    """At each turn, it may send to a peer and may sleep. What it does depends on all that it has been given."""

    def __init__(self, run, seed):
        self._run, self._rng, self._turns = run, random.Random(seed), 0

    def send(self, command, now_ns, horizon_ns, inbox):
        self._run.running += 1
        self._run.most_running = max(self._run.most_running, self._run.running)
        self._rng.seed(repr((self._rng.random(), now_ns, horizon_ns, inbox)))
        self._turns += 1
        requests = [(None, "send", (self._rng.randrange(4),))] if self._turns < 12 and self._rng.random() < 0.6 else []
        next_ns = now_ns + self._rng.randint(1, 2) if self._turns < 12 else None
        self._turn = Turn(now_ns, next_ns, requests, [], [])

    def receive(self):
        self._run.running -= 1
        return self._turn


class Run:
    def __init__(self, seed, limit):
        self.world, self.log, self.running, self.most_running = World(0), [], 0, 0
        self.turns = Turns(self.world, self, limit)
        self.turns.until_ns = 1000
        self.processes = [
            Process("a", str(n), "", "", guest=Scripted(self, f"{seed}/{n}"), server=None) for n in range(4)
        ]
        for process in self.processes:
            self.turns.wake(process, 0)
        self.world.env.run()

    def take_turn(self, process, turn):
        self.log.append((self.world.now_ns, process.name, turn))
        for _, _, (peer,) in turn.requests:
            self.processes[peer].inbox.append(process.name)
            self.turns.wake(self.processes[peer], self.world.now_ns)


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_the_limit_is_used_and_kept_and_changes_nothing(seed, limit):
    alone, together = Run(seed, 1), Run(seed, limit)
    assert (alone.most_running, together.most_running) == (1, limit)
    assert alone.log == together.log
    assert not any(process.inbox for process in together.processes)
