"""One simulated process inside the test's own, under the real coordinator. It needs no target."""

import gc
import importlib

from ascendsim import mocks
from ascendsim.events import SECOND, Crashed, GapHit, to_ns
from ascendsim.guest.eventloop import loop, simulated_process
from ascendsim.guest.instrument import process_context
from ascendsim.interfaces import Launch
from ascendsim.launch.user_mocks import UserMocks
from ascendsim.protocol import services
from ascendsim.protocol.commands import Delivery
from ascendsim.protocol.messages import RunSpec
from ascendsim.protocol.oracle import ModelShape
from ascendsim.sim.coordinator import Coordinator
from ascendsim.sim.kv.pool import PoolRules
from ascendsim.sim.world import SimProcess

_ENV = {"VLLM_HOST_IP": "198.18.0.1"}


class StuckError(Exception):
    pass


class Simulation:
    def __init__(self):
        gc.collect()  # the finalizers of an earlier simulation's sockets must not reach this one
        importlib.reload(loop)
        process_context.install(context := importlib.reload(simulated_process).SimulatedProcess())
        loop.deliveries.add(Delivery.start, lambda spec, entry: setattr(context, "spec", spec))
        loop.deliveries.add(Delivery.submit, lambda body: loop.SimThread(body, "MainThread"))
        run = RunSpec(0, "light", "", ModelShape(1, 1, 128, 10), None, {}, {}, "", False)
        parts = UserMocks(mocks.Wire(), mocks.Fabric(), dict, {})
        self._coordinator = Coordinator(run, [Launch("one", "node0", "", _ENV, {})], parts, print, PoolRules())
        self._process = self._coordinator.launch(self, SimProcess("one", "", "node0", ""), "main", _ENV, b"")
        self.world = self._coordinator.world

    def fork(self):
        return self

    def end(self):
        pass

    def send(self, command, *arguments):
        self._turn = loop.run_turn(*arguments)

    def receive(self):
        return self._turn

    def run(self, function, *arguments):
        """Calls it in a simulated thread, and gives what it returns or raises."""
        results, errors = [], []

        def body():
            try:
                results.append(function(*arguments))
            except Exception as error:
                errors.append(error)
            loop.call(services.Pipes.readable, 0)  # brings the coordinator's clock up to this thread's

        self._coordinator.deliver(self._process, Delivery.submit, body)
        self._coordinator.turns.until_ns = deadline_ns = self.world.now_ns + 3600 * SECOND
        while not (results or errors) or self.world.env.peek() <= loop.now_ns:
            if self.world.env.peek() >= deadline_ns:
                raise StuckError([event for event in self.world.events if isinstance(event, GapHit | Crashed)])
            self.world.env.step()
        if errors:
            raise errors.pop()
        return results.pop()

    def sleep(self, seconds):
        self.run(loop.sleep_ns, to_ns(seconds))

    def close(self):
        loop.threads.clear()
