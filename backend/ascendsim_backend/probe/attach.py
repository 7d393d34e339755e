"""Every place where the probe reaches into a real process."""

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
from ascendsim.guest import blame, extra_config, logged_errors, places, this
from ascendsim.guest.wrapping import after, make_fatal
from ascendsim_backend.messages import SPEC_VARIABLE, ProbeSpec
from ascendsim_backend.probe import engine, import_hooks, link, mooncake, sockets, worker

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
    _know_places(spec)
    _watch_errors()
    if spec.process.run.backend == "cpu":
        from ascendsim_backend.cpu import target

        target.install(spec.target)
    import_hooks.after("zmq", sockets.watch)
    import_hooks.after("mooncake.engine", mooncake.watch_engine)
    import_hooks.after("mooncake.store", mooncake.watch_store)
    import_hooks.after("vllm.v1.engine.core", engine.watch)
    import_hooks.after("vllm.v1.executor.multiproc_executor", lambda module: make_fatal(module.WorkerProc, "__init__"))
    for name in ("vllm.v1.worker.worker_base", "vllm.worker.worker_base"):
        import_hooks.after(name, lambda module: worker.watch(module, spec.logs))
    import_hooks.after("vllm.config", _watch_configs)


def _introduce(spec: ProbeSpec) -> None:
    parent, given = os.environ.get(_PARENT_VARIABLE), multiprocessing.current_process().name
    name = "frontend" if parent is None else "helper" if given == "MainProcess" else this.child_name(parent, given)
    os.environ[_PARENT_VARIABLE] = name
    this.spec = replace(spec.process, name=name)
    link.connect(spec.warden, {"count_blocks": engine.count_blocks, "blocked": engine.blocked})


def _know_places(spec: ProbeSpec) -> None:
    run = spec.process.run
    places.scratch = spec.target.scratch
    places.our_folders.append(ascendsim_backend.__path__[0] + os.sep)
    places.target_folders += spec.target.packages.values()
    places.target_folders += [os.path.join(run.user_packages[name], name) for name in run.connector_packages]
    sys.path += run.user_packages.values()


def _watch_errors() -> None:
    def in_thread(death: Any) -> None:
        if not isinstance(death.exc_value, SystemExit):
            blame.report(death.exc_value, fatal=False)

    faulthandler.enable()
    logged_errors.install()
    threading.excepthook = in_thread
    sys.excepthook = lambda kind, error, trace: blame.die_of(error)
    make_fatal(multiprocessing.process.BaseProcess, "run")


def _watch_configs(module: Any) -> None:
    for name in ("KVTransferConfig", "ECTransferConfig"):
        if hasattr(module, name):
            after(getattr(module, name), "__post_init__", extra_config.watch)
