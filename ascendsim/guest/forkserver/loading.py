"""A fork server imports in three steps: the libraries, the target, and a model.

A server that stops after the first step can import any checkout. Each step reports what its result depends on.
"""

import contextlib
import gc
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence

from ascendsim.guest.eventloop import containment, logs, loop
from ascendsim.guest.forkserver import environ
from ascendsim.guest.instrument import coverage, imports, locations, upstream
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.protocol.commands import Handlers
from ascendsim.protocol.messages import Imported, TargetSpec

_RARELY = 100_000, 50, 100  # A step makes many objects, and next to no cycles.

_import_error: BaseException | None = None


def import_error() -> BaseException | None:
    """Return the exception that ended the target's import. Each instance dies of it, as it would have."""
    return _import_error


def load_world(commands: Handlers, env: Mapping[str, str], generation: str) -> Imported:
    def load() -> None:
        from ascendsim.guest.forkserver import preload

        preload.virtual_world(generation, commands)

    logs.install()
    containment.install()
    imports.install()
    return _recorded(env, load)


def load_libraries(env: Mapping[str, str], names: Sequence[str]) -> Imported:
    from ascendsim.guest.forkserver import preload

    return _recorded(env, lambda: preload.modules(names))


def load_target(
    env: Mapping[str, str], spec: TargetSpec, metadata: str, coverage_folder: str, whole_package: bool
) -> Imported:
    from ascendsim.guest.forkserver import preload

    def load() -> None:
        global _import_error
        try:
            preload.target(spec)
        except (Exception, Unmodelled, SystemExit) as error:
            _import_error = error

    sys.path.append(metadata)
    upstream.expect(spec.lost_names)
    coverage.record_in(coverage_folder, whole_package=whole_package)
    locations.add_target(spec.packages.values())
    imports.add_packages({name: os.path.dirname(folder) for name, folder in spec.packages.items()})
    return _recorded(env, load)


def load_model(env: Mapping[str, str], architectures: Sequence[str], processor_folder: str | None) -> Imported:
    from ascendsim.guest.forkserver import preload

    return _recorded(env, lambda: None if _import_error else preload.model(architectures, processor_folder))


def libraries() -> list[str]:
    """Return the modules that are imported besides the target and ours, for another server's `load_libraries`."""
    specs = (
        (name, vars(module).get("__spec__")) for name, module in sys.modules.items() if hasattr(module, "__dict__")
    )
    return [
        name
        for name, spec in specs
        if getattr(spec, "has_location", False)
        and spec.name == name  # type: ignore[union-attr]
        and not (locations.target_location(spec.origin, 0) or locations.our_location(spec.origin, 0))  # type: ignore[union-attr]
    ]


def _recorded(env: Mapping[str, str], load: Callable[[], None]) -> Imported:
    gc.disable()  # An import makes millions of objects that all stay alive.
    with environ.recording(env) as variables, containment.recording_reads() as paths:
        load()
    gc.freeze()  # This keeps the collector from writing to shared pages in the forks.
    gc.set_threshold(*_RARELY)
    gc.enable()
    lines = [line for _, line in loop.log]
    loop.log.clear()
    return Imported(variables, set(map(_source_of, paths)), lines, _import_error is not None)


def _source_of(path: str) -> str:
    """Return the source file of a compiled module, which an import need not open. Other paths stay as they are."""
    if path.endswith(".pyc"):
        with contextlib.suppress(ValueError):
            return importlib.util.source_from_cache(path)
    return path
