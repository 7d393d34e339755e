"""This module finds what `frontend: real` needs beside the target: further packages, and a proxy's script."""

from dataclasses import replace
from pathlib import Path

from ascendsim.errors import TargetError
from ascendsim.launch.setup import Setup
from ascendsim.scenario.roles import roles_of
from ascendsim.scenario.schema import source_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving
from ascendsim.targets.sources import ensure_examples

_EXAMPLE = "examples/disaggregated_prefill_v1/load_balance_proxy_{}server_example.py"


def with_real_frontend(setup: Setup) -> Setup:
    cache = Cache(progress=setup.progress)
    has_pairs = setup.serving_instances("prefill") and setup.serving_instances("decode")
    return replace(
        setup,
        serving=ensure_serving(setup.target.vllm, cache),
        proxy_script=_script(setup, cache) if has_pairs else None,
    )


def _script(setup: Setup, cache: Cache) -> Path:
    scenario, source = setup.scenario, source_of(setup.scenario)
    if scenario.proxy_script:
        if not (own := source.path("proxy_script", scenario.proxy_script)).is_file() or own.suffix != ".py":
            raise source.error(("proxy_script",), f"there is no Python file {scenario.proxy_script}", "Check the path.")
        return own.resolve()
    wants_decode_first = any(role.decode_first for role in roles_of(scenario).values())
    is_layerwise = wants_decode_first if scenario.proxy == "auto" else scenario.proxy == "decode-first"
    name, root = _EXAMPLE.format("layerwise_" if is_layerwise else ""), ensure_examples(setup.target.ascend, cache)
    if root is None or not (root / name).is_file():
        raise TargetError(f"it has no {name}", "Name a proxy with the scenario's key proxy_script.", setup.target.name)
    return root / name
