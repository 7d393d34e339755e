"""Run the real vLLM and vllm-ascend on a CPU under a discrete-event simulator.

The names below, `ascendsim.interfaces` and `ascendsim.mocks` are public. Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ascendsim.errors import AscendsimError
    from ascendsim.replay.running import run
    from ascendsim.report.report import Report
    from ascendsim.scenario.loading import load
    from ascendsim.scenario.schema import Scenario

__all__ = ["AscendsimError", "Report", "Scenario", "load", "run"]

# Resolved on first use: simulated processes import this package too, in a runtime without our dependencies.
_HOMES = {
    "AscendsimError": "ascendsim.errors",
    "Report": "ascendsim.report.report",
    "Scenario": "ascendsim.scenario.schema",
    "load": "ascendsim.scenario.loading",
    "run": "ascendsim.replay.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ascendsim' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
