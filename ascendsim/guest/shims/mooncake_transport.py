"""This module reads the variables that decide how a Mooncake engine moves memory on Ascend.

docs/simulation.md gives the source of each rule.
"""

import json
import os
import re
from typing import Any, Literal

from ascendsim.events import SECOND
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.shims.mooncake_versions import has
from ascendsim.protocol.messages import Transport

_MOST_REGIONS = 256
_MOST_DEVICE_BYTES = 50 << 30  # HIXL's docs say 50GB. This is the larger of the two things that it can mean.
_HCCS: dict[str, Literal["host", "cluster"]] = {"A2": "host", "A3": "cluster"}

_a_store_used_fabric = False


def store_asks_for_fabric(protocol: str) -> bool:
    """Return whether a store that opens its own engine turns fabric memory on. Any value does that, even 0."""
    is_set = "ASCEND_ENABLE_USE_FABRIC_MEM" in os.environ
    return is_set and protocol == "ascend" and has("transport", "fabric_variable")


def transport(protocol: str, *, of_store: bool) -> Transport:
    """Return the settings of a new engine. `of_store` says that a store opens it for itself."""
    timeout_ns = max(5, _number("MC_TRANSFER_TIMEOUT", 30)) * SECOND
    if protocol == "tcp":
        return Transport(timeout_ns)
    generation, config = run_spec().device.generation, _resource_config(of_store)
    uses_fabric = _uses_fabric(protocol, config, of_store)
    has_limits = generation in _HCCS
    return Transport(
        timeout_ns,
        is_ascend=True,
        attempt_ns=_number("ASCEND_TRANSFER_TIMEOUT", 10_000) * 10**6,
        checks_registration=not uses_fabric,
        most_regions=_MOST_REGIONS if has_limits else None,
        most_device_bytes=_MOST_DEVICE_BYTES if has_limits else None,
        hccs="none" if _chooses_other_links(config) else _HCCS.get(generation, "none"),
        hccs_reaches_host=uses_fabric or _has_buffer_pool(),
    )


def _uses_fabric(protocol: str, config: dict[str, Any], of_store: bool) -> bool:
    global _a_store_used_fabric
    if of_store and store_asks_for_fabric(protocol):
        _a_store_used_fabric = True
        return True
    if _a_store_used_fabric and not has("transport", "fabric_is_for_the_store"):
        return True
    return has("transport", "fabric_in_config") and any(key.partition(".")[0] == "fabric_memory" for key in config)


def _has_buffer_pool() -> bool:
    usual = "0:0" if has("transport", "buffer_pool_is_off") else "4:8"
    return os.environ.get("ASCEND_BUFFER_POOL", usual) != "0:0"


def _chooses_other_links(config: dict[str, Any]) -> bool:
    """Return whether the environment names other links than HCCS, which is the default."""
    if _number("HCCL_INTRA_ROCE_ENABLE", 0) == 1 or os.environ.get("ASCEND_LOCAL_COMM_RES"):
        return True
    protocols = config.get("comm_resource_config.protocol_desc")
    if protocols is None and isinstance(nested := config.get("comm_resource_config"), dict):
        protocols = nested.get("protocol_desc")
    return bool(protocols) and "hccs" not in str(protocols)


def _resource_config(of_store: bool) -> dict[str, Any]:
    """Return the part of ASCEND_GLOBAL_RESOURCE_CONFIG that is meant for an engine."""
    try:
        config = json.loads(os.environ.get("ASCEND_GLOBAL_RESOURCE_CONFIG", ""))
    except ValueError:
        return {}
    if isinstance(config, dict) and of_store and has("transport", "store_section"):
        config = config.get("store", config)
    return config if isinstance(config, dict) else {}


def _number(variable: str, usual: int) -> int:
    found = re.match(r"\s*\d+", os.environ.get(variable, ""))
    return int(found[0]) if found else usual
