"""A mock for `long_runs.py` that changes nothing. It adds up the time that any engine would need for these steps.

That is the scheduler with its connector, taking requests in, encoding outputs, and the worker's connector hooks.
The engine's loop and the connectors' threads are left out, so the true floor is somewhat higher.
"""

import ctypes
import functools
import mmap
import os
import sys

from ascendsim import mocks

_cpu_s = sys.modules["time"].thread_time  # importing it would give the virtual one
_HOOKS = "bind_connector_metadata start_load_kv wait_for_layer_load save_kv_layer wait_for_save get_finished"


class Meter(mocks.Roofline):
    def __init__(self):
        from vllm.distributed import kv_transfer
        from vllm.v1.serial_utils import MsgpackEncoder

        from ascendsim.guest.engine import engine_core
        from ascendsim.guest.eventloop import loop

        with open(os.path.join(os.environ["FLOOR_FOLDER"], str(os.getpid())), "w+b") as stream:
            stream.truncate(8)
            total = ctypes.c_double.from_buffer(mmap.mmap(stream.fileno(), 8))

        def metered(method):
            @functools.wraps(method)
            def call(*args, **kwargs):
                switches, start = loop.switches, _cpu_s()
                result = method(*args, **kwargs)
                if switches == loop.switches:  # or else other threads and processes ran meanwhile
                    total.value += _cpu_s() - start
                return result

            return call

        # The simulator's own wrapper of update_from_output sleeps, so the class's method is metered beneath it.
        scheduler = engine_core._engine.scheduler
        [cell] = (each for each in scheduler.update_from_output.__closure__ if callable(each.cell_contents))
        cell.cell_contents = metered(cell.cell_contents)
        parts = [(scheduler, "schedule add_request"), (engine_core._engine, "preprocess_add_request")]
        parts += [(MsgpackEncoder, "encode_into")]
        parts += [(kv_transfer.get_kv_transfer_group(), _HOOKS)] if kv_transfer.has_kv_transfer_group() else []
        for owner, names in parts:
            for name in names.split():
                setattr(owner, name, metered(getattr(owner, name)))
