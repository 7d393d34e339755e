"""This module builds the mock behind an interface: the user's, if the scenario names one, or else the default."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import run_spec


@functools.cache
def mock_method(interface: str, default: Callable[[], Any], method: str) -> Callable[..., Any]:
    """Return one method of the mock behind an interface."""
    path = run_spec().mocks.get(interface)
    if path is None:
        return getattr(default(), method)
    return getattr(build_mock(interface, (method,)), method)


def build_mock(interface: str, methods: Sequence[str], *arguments: object) -> Any:
    module, _, name = run_spec().mocks[interface].partition(":")
    try:
        mock = getattr(importlib.import_module(module), name)(*arguments)
        for method in methods:
            getattr(mock, method)
        return mock
    except Exception as error:
        attribution.mock_failed(interface, f"{type(error).__name__}: {error}")
