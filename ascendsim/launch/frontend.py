"""This module finds what `frontend: real` needs beside the target: further packages, and a proxy's script."""

from dataclasses import replace
from pathlib import Path

from ascendsim.errors import TargetError
from ascendsim.launch.setup import Setup
from ascendsim.scenario.roles import behind_the_proxy, roles_of
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving
from ascendsim.targets.sources import ensure_examples

_FOR_PAIRS = "examples/disaggregated_prefill_v1/load_balance_proxy_{}server_example.py"
_FOR_ENCODERS = "examples/disaggregated_encoder/disagg_epd_proxy.py"


def with_real_frontend(setup: Setup) -> Setup:
    cache = Cache(progress=setup.progress)
    script = _script(setup, cache) if behind_the_proxy(setup.scenario) else None
    return replace(setup, serving=ensure_serving(setup.target.vllm, cache), proxy_script=script)


def _is_decode_first(scenario: Scenario) -> bool:
    is_wanted = any(role.decode_first for role in roles_of(scenario).values())
    return is_wanted if scenario.proxy == "auto" else scenario.proxy == "decode-first"


def _script(setup: Setup, cache: Cache) -> Path:
    scenario, source = setup.scenario, source_of(setup.scenario)
    if scenario.proxy_script:
        if not (own := source.path("proxy_script", scenario.proxy_script)).is_file() or own.suffix != ".py":
            raise source.error(("proxy_script",), f"there is no Python file {scenario.proxy_script}", "Check the path.")
        return own.resolve()
    remedy = "Name a proxy with the scenario's key proxy_script."
    name = _FOR_PAIRS.format("layerwise_" if _is_decode_first(scenario) else "")
    if behind_the_proxy(scenario)["encode"]:
        if _is_decode_first(scenario):
            raise TargetError("its proxy for encoders cannot send a request to decode first", remedy, setup.target.name)
        name = _FOR_ENCODERS
    root = ensure_examples(setup.target.ascend, cache)
    if root is None or not (root / name).is_file():
        raise TargetError(f"it has no {name}", remedy, setup.target.name)
    return root / name
