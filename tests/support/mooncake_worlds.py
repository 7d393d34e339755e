"""The real and the virtual Mooncake behind one face: nodes that each have an engine, a store client and memory.

As a script, it runs a case of `mooncake_cases` on the real one, in a network namespace of its own.
"""

import ctypes
import json
import multiprocessing
import socket
import subprocess
import sys
import time
from collections.abc import Generator
from types import SimpleNamespace

HOST, MASTER, MEMORY_BYTES = "127.0.0.1", "127.0.0.1:50051", 4 << 20


class Node:
    """`node.engine.method(...)` and `node.store.method(...)` are Mooncake's own. Its memory starts at `node.base`."""

    def __init__(self, call):
        self.call, self.base = call, call("memory", "address")
        self.engine, self.store = (_Remote(call, name) for name in ("engine", "store"))
        assert self.engine.initialize(HOST, "P2PHANDSHAKE", "tcp", "") == 0
        self.session = f"{HOST}:{self.engine.get_rpc_port()}"

    def join(self, lent_bytes):
        assert self.store.setup(self.session, "P2PHANDSHAKE", lent_bytes, 0, "tcp", "", MASTER) == 0
        assert self.store.register_buffer(self.base, MEMORY_BYTES) == 0
        return self

    def write(self, offset, text):
        self.call("memory", "write", offset, text)

    def read(self, offset, size):
        return self.call("memory", "read", offset, size)


class _Remote:
    def __init__(self, call, name):
        self._call, self._name = call, name

    def __getattr__(self, method):
        return lambda *arguments: self._call(self._name, method, *arguments)


class _Memory:
    def __init__(self):
        self.bytes = ctypes.create_string_buffer(b"." * MEMORY_BYTES, MEMORY_BYTES)

    def address(self):
        return ctypes.addressof(self.bytes)

    def write(self, offset, text):
        self.bytes[offset : offset + len(text)] = text.encode()

    def read(self, offset, size):
        return self.bytes[offset : offset + size].decode()


class VirtualWorld:
    granule_bytes = 1

    def __init__(self, monkeypatch, version=(0, 3, 13), generation="A2"):
        from ascendsim import mocks
        from ascendsim.guest.npu.races import transfers
        from ascendsim.guest.shims import failing_calls, fake_modules, mooncake, mooncake_transport, mooncake_versions
        from ascendsim.sim.faults import Faults
        from ascendsim.sim.kv.mooncake_engine import TransferEngines
        from ascendsim.sim.kv.mooncake_store import Stores
        from ascendsim.sim.world import World

        self._world, self._parties, self._dead, self._caller = World(0), {}, set(), None
        faults = Faults(self._world)
        engines = TransferEngines(self._world, self, faults, mocks.Fabric())
        self._services = {"Engines": engines, "Store": Stores(self._world, self, faults, dict, engines=engines.engines)}
        run = SimpleNamespace(
            mooncake=version, failing_calls=(), finds_races=False, device=SimpleNamespace(generation=generation)
        )
        for module in (mooncake, mooncake_transport, mooncake_versions, failing_calls, transfers):
            monkeypatch.setattr(module, "run_spec", lambda: run)
        monkeypatch.setattr(mooncake, "loop", SimpleNamespace(call=self._serve, record=lambda event: None, now_ns=0))
        for module in (mooncake, fake_modules):
            monkeypatch.setattr(module, "record_move", lambda *args, **kwargs: None)
        monkeypatch.setattr(mooncake, "_reserve_ports", lambda: None)
        monkeypatch.setattr(mooncake_transport, "_a_store_used_fabric", False)
        self.events, self.notes = self._world.events, []
        monkeypatch.setattr(mooncake_versions, "note", self.notes.append)
        process = SimpleNamespace(emit=self._world.emit, spec=SimpleNamespace(instance="any", name="worker"))
        monkeypatch.setattr(mooncake, "this_process", lambda: process)

    def run_as(self, process):
        """Let this process make the next calls of the stand-in."""
        self._caller = process

    def node(self):
        from ascendsim.guest.shims import mooncake
        from ascendsim.sim.world import SimProcess

        party = SimProcess(f"node{len(self._parties)}", "worker", "host", "")
        parts = {"engine": mooncake.TransferEngine(), "store": mooncake.MooncakeDistributedStore(), "memory": _Memory()}

        def call(name, method, *arguments):
            self._caller = party
            return getattr(parts[name], method)(*arguments)

        self._parties[node := Node(call)] = party
        return node

    def kill(self, node):
        self._dead.add(self._parties[node])
        self._services["Store"].forget(self._parties[node])

    def wait(self, seconds):
        self._world.env.run(self._world.now_ns + int(seconds * 1e9))

    def _serve(self, operation, *arguments):
        service, _, method = operation.__qualname__.partition(".")
        result = getattr(self._services[service], method)(self._caller, *arguments)
        return self._world.env.run(self._world.env.process(result)) if isinstance(result, Generator) else result

    def alive(self, party):
        return party not in self._dead

    def read(self, party, spans):
        return [ctypes.string_at(*span) for span in spans]

    def write(self, party, pieces, writer):
        for address, data in pieces:
            ctypes.memmove(address, data, len(data))
        return True


class RealWorld:
    wait = staticmethod(time.sleep)

    def __init__(self):
        self._processes = {}

    def node(self):
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        self._processes[node := Node(lambda *message: ours.send(message) or ours.recv())] = process
        return node

    def kill(self, node):
        self._processes[node].kill()
        self._processes.pop(node).join()

    def close(self):
        for node in list(self._processes):
            self.kill(node)

    @staticmethod
    def _serve(link):
        from mooncake import engine, store

        parts = {"engine": engine.TransferEngine(), "store": store.MooncakeDistributedStore(), "memory": _Memory()}
        while True:
            name, method, *arguments = link.recv()
            link.send(getattr(parts[name], method)(*arguments))


def _run_on_the_real_one(master_program, case):
    flags = "--rpc_address=127.0.0.1", "--metrics_host=127.0.0.1"
    with subprocess.Popen([master_program, *flags], stdout=sys.stderr) as master:
        world = RealWorld()
        try:
            while master.poll() is None and socket.socket().connect_ex((HOST, 50051)):
                time.sleep(0.1)
            return dict(case(world))
        finally:
            world.close()
            master.kill()


if __name__ == "__main__":
    import mooncake_cases

    from ascendsim_backend.namespace import isolate

    isolate()
    print("\n" + json.dumps(_run_on_the_real_one(sys.argv[1], mooncake_cases.CASES[sys.argv[2]])))
