"""A scenario that says nothing of its cache's size, its transport or its dtype gets values that work on its device.

A scenario with `as_written`, as `check` makes it from scripts, gets none.
"""

import math
import os
from collections.abc import Mapping
from typing import Any

from ascendsim.interfaces import DeviceProfile
from ascendsim.scenario.cluster import size_of
from ascendsim.scenario.kv_size import UTILIZATION, sizing_flag
from ascendsim.scenario.models import Model
from ascendsim.scenario.roles import Connector, connectors_of
from ascendsim.scenario.schema import Instance, Scenario

_REGISTRABLE_BYTES = 50 * 10**9  # HIXL's docs say 50GB, for A2 and A3. This is the smaller thing that it can mean.
_USUAL_UTILISATION = 0.9
_TINY_BYTES = 2 * 10**9
_FOR_TWO_CACHES = 0.4  # For a recurrent model, a target may allocate twice the cache that vLLM has planned.

_ROCE, _FABRIC, _RESOURCES = "HCCL_INTRA_ROCE_ENABLE", "ASCEND_ENABLE_USE_FABRIC_MEM", "ASCEND_LOCAL_COMM_RES"
_TRANSPORT_VARIABLES = {_ROCE, _FABRIC, _RESOURCES, "ASCEND_BUFFER_POOL"}


def with_defaults(scenario: Scenario, model: Model, device: DeviceProfile, backend: str) -> tuple[Scenario, list[str]]:
    """Return the scenario with those values, and a note for each of them. The cpu backend needs none."""
    if scenario.as_written or backend == "cpu":
        return scenario, []
    instances = {}
    notes = []
    for name, instance in scenario.instances.items():
        connectors = [each for each in connectors_of(instance.args, scenario) if uses_mooncake(each)]
        args: dict[str, Any] = {}
        if device.generation == "_310P" and "dtype" not in instance.args:  # It has no bfloat16.
            args["dtype"] = "float16"
        utilisation = _utilisation(instance.args, model, device, with_mooncake=bool(connectors))
        if utilisation < _USUAL_UTILISATION and sizing_flag(instance.args) not in instance.args:
            args[UTILIZATION] = utilisation
        env = _transport(instance, connectors, device.generation, backend) if connectors else {}
        instances[name] = instance.model_copy(update={"args": instance.args | args, "env": instance.env | env})
        settings = [f"--{flag} {value}" for flag, value in args.items()]
        settings += [f"{variable}={value}" for variable, value in env.items()]
        notes += [f"The scenario leaves it open, so {setting} was set for this device." for setting in settings]
    return scenario.model_copy(update={"instances": instances}), list(dict.fromkeys(notes))


def uses_mooncake(connector: Connector) -> bool:
    return "Mooncake" in connector.name or _is_mooncake_pool(connector)


def _is_mooncake_pool(connector: Connector) -> bool:
    recipe = connector.recipe
    if recipe is None or recipe.medium != "pool" or recipe.paths:  # A pool with paths is a folder of files.
        return False
    return str(connector.extra.get("backend", "mooncake")).lower() == "mooncake"


def _utilisation(args: Mapping[str, Any], model: Model, device: DeviceProfile, *, with_mooncake: bool) -> float:
    """Return the largest share of the device that works. Only a small model leaves so much free that it matters."""
    shards = size_of(args.get("tensor-parallel-size")) * size_of(args.get("pipeline-parallel-size"))
    is_recurrent = "linear_num_value_heads" in model.text_config
    if is_recurrent and _weights_bytes(model) < _TINY_BYTES:
        return _FOR_TWO_CACHES
    if not with_mooncake or device.generation not in ("A2", "A3"):
        return 1
    allowed_bytes = _REGISTRABLE_BYTES + _weights_bytes(model) / shards
    return math.floor(100 * allowed_bytes / (device.hbm_bytes - device.reserved_bytes)) / 100


def _weights_bytes(model: Model) -> int:
    """Estimate the size of the weights. It only has to tell how much of a device a small model leaves free."""
    config = model.text_config
    shape = model.shape
    experts = max(size_of(config.get(key)) for key in ("num_experts", "n_routed_experts", "num_local_experts"))
    width = size_of(config.get("moe_intermediate_size") or config.get("intermediate_size") or 4 * shape.hidden_size)
    attention = 2 * (shape.query_heads + shape.kv_heads) * shape.head_size
    parameters = shape.hidden_size * (shape.vocab_size + shape.layers * (attention + 3 * experts * width))
    return parameters if model.quantisation else 2 * parameters


def _transport(instance: Instance, connectors: list[Connector], generation: str, backend: str) -> dict[str, str]:
    """Return the variable that upstream's guide to the pool sets for the device."""
    named = {*instance.env, *os.environ} if backend == "npu" else set(instance.env)
    if named & _TRANSPORT_VARIABLES:
        return {}
    if generation == "A5":
        return {} if "ASCEND_GLOBAL_RESOURCE_CONFIG" in named else {_RESOURCES: '{"version":"1.3"}'}
    if generation not in ("A2", "A3") or not any(map(_is_mooncake_pool, connectors)):
        return {}
    # The guide has both for A3. A real A3 may lack RoCE links. The simulator has them, and with them the target takes
    # the same path through its code as without any variable.
    return {_FABRIC: "1"} if (generation, backend) == ("A3", "npu") else {_ROCE: "1"}
