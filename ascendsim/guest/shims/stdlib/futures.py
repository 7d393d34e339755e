"""The virtual `concurrent.futures` is the standard library's own source, on virtual threads."""

import concurrent.futures
import concurrent.futures.thread
import itertools
from concurrent.futures import _base
from typing import Any

from ascendsim.guest.instrument import imports


def install() -> None:
    errors = {name: getattr(_base, name) for name in ("CancelledError", "InvalidStateError", "BrokenExecutor")}
    base = imports.rerun(_base, **errors)
    numbers = itertools.count()

    # `wait` and `as_completed` keep futures in sets, whose order must not depend on memory addresses.
    def stable_hash(future: Any) -> int:
        return vars(future).get("_hash") or vars(future).setdefault("_hash", next(numbers) + 1)

    base["Future"].__hash__ = stable_hash
    names = {name: base[name] for name in ("Future", "Executor", "wait", "as_completed")}
    module = imports.provide(concurrent.futures, **names, _base=imports.provide(_base, **names))
    vars(module)["ThreadPoolExecutor"] = imports.rerun(concurrent.futures.thread)["ThreadPoolExecutor"]
    imports.provide(concurrent, futures=module)
