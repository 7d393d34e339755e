"""Builds the part behind an interface: the user's mock if the scenario names one, or else the default."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ascendsim.guest import blame, this


@functools.cache
def part(interface: str, default: Callable[[], Any], method: str) -> Callable[..., Any]:
    """Its one method."""
    path = this.spec.run.mocks.get(interface)
    if path is None:
        return getattr(default(), method)
    module, _, name = path.partition(":")
    try:
        return getattr(getattr(importlib.import_module(module), name)(), method)
    except Exception as error:
        blame.mock_failed(interface, f"{type(error).__name__}: {error}")
