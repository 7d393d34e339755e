"""This module builds the mock behind an interface: the user's, if the scenario names one, or else the default."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import run_spec


@functools.cache
def mock_method(interface: str, default: Callable[[], Any], method: str) -> Callable[..., Any]:
    """Return one method of the mock behind an interface."""
    path = run_spec().mocks.get(interface)
    if path is None:
        return getattr(default(), method)
    module, _, name = path.partition(":")
    try:
        return getattr(getattr(importlib.import_module(module), name)(), method)
    except Exception as error:
        attribution.mock_failed(interface, f"{type(error).__name__}: {error}")
