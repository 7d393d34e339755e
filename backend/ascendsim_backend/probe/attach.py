"""This module has every patch that the probe makes in a real process."""

import faulthandler
import multiprocessing
import multiprocessing.util
import os
import pickle
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import ascendsim_backend
from ascendsim.guest.instrument import (
    attribution,
    import_hooks,
    locations,
    logged_errors,
    process_context,
    upstream,
)
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.wrapping import guard_worker_process, make_fatal, watch_connector_configs
from ascendsim_backend.messages import SPEC_VARIABLE, ProbeSpec
from ascendsim_backend.probe import engine, link, mooncake, sockets, worker

_PARENT_VARIABLE = "ASCENDSIM_PARENT"
_attached = False


def attach() -> None:
    global _attached
    if _attached:
        return
    _attached = True
    spec: ProbeSpec = pickle.loads(Path(os.environ[SPEC_VARIABLE]).read_bytes())
    _introduce(spec)
    multiprocessing.util.register_after_fork(spec, _introduce)
    _register_locations(spec)
    upstream.expect(spec.target.lost_names)
    _watch_errors()
    if spec.process.run.backend == "cpu":
        from ascendsim_backend.probe import cpu_device

        cpu_device.install(spec.target)
    import_hooks.after("zmq", sockets.watch)
    import_hooks.after("mooncake.engine", mooncake.watch_engine)
    import_hooks.after("mooncake.store", mooncake.watch_store)
    import_hooks.after("vllm.v1.engine.core", engine.watch)
    import_hooks.after("vllm.v1.executor.multiproc_executor", guard_worker_process)
    for name in ("vllm.v1.worker.worker_base", "vllm.worker.worker_base"):
        import_hooks.after(name, lambda module: worker.watch(module, spec.logs))
    import_hooks.after("vllm.config", watch_connector_configs)


def _introduce(spec: ProbeSpec) -> None:
    parent, given = os.environ.get(_PARENT_VARIABLE), multiprocessing.current_process().name
    if parent is None:
        name = "frontend"
    elif given == "MainProcess":
        name = "helper"
    else:
        name = process_context.child_name(parent, given)
    os.environ[_PARENT_VARIABLE] = name
    questions = {"count_blocks": engine.count_blocks, "blocked": engine.blocked}
    process_context.install(link.ProbedProcess(replace(spec.process, name=name), spec.supervisor, questions))


def _register_locations(spec: ProbeSpec) -> None:
    run = spec.process.run
    locations.add_scratch(run.folder)
    locations.add_ours(ascendsim_backend)
    locations.add_target(spec.target.packages.values())
    locations.add_user_packages(run)
    sys.path += run.user_packages.values()


def _watch_errors() -> None:
    def in_thread(death: Any) -> None:
        if not isinstance(death.exc_value, SystemExit):
            attribution.report(death.exc_value, fatal=False)

    sys.breakpointhook = lambda *args, **options: unsupported("a breakpoint on a real backend")
    faulthandler.enable()
    logged_errors.install()
    threading.excepthook = in_thread
    sys.excepthook = lambda kind, error, trace: attribution.die_of(error)
    make_fatal(multiprocessing.process.BaseProcess, "run")
