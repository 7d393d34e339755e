"""This module writes a scenario as a file that means the same in any folder."""

import os
from pathlib import Path
from typing import Any

from ascendsim.scenario.document import dump
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Scenario, source_of

_CONFIG_FILES = ("MOONCAKE_CONFIG_PATH", "MMC_LOCAL_CONFIG_PATH")


def scenario_text(scenario: Scenario, **changes: Any) -> str:
    """Return a scenario as YAML.

    A change to None leaves its key alone. A changed path starts from the working folder.
    """
    source, data = source_of(scenario), scenario.model_dump(mode="json", exclude_unset=True)
    data = {key: value for key, value in data.items() if value or (value == 0 and key != "seed")}
    data.pop("folder", None)

    def anchor(holder: dict[str, Any], key: str, dotted: str) -> None:
        if holder.get(key) and os.path.exists(path := source.path(dotted, holder[key])):
            holder[key] = str(path.resolve())

    for key in ("target", "model", "device", "proxy_script"):
        anchor(data, key, key)
    anchor(data.get("workload", {}), "trace", "workload.trace")
    for instance in data["instances"].values():
        for key in _CONFIG_FILES:
            anchor(instance.get("env", {}), key, "instances")
    if _names_modules(scenario):
        data["folder"] = str(source.folder.resolve())
    data |= {key: value for key, value in changes.items() if value is not None}
    if changes.get("target") and os.path.isdir(changes["target"]):
        data["target"] = str(Path(changes["target"]).resolve())
    return dump({key: ({"version": 1} | data)[key] for key in Scenario.model_fields if key in data or key == "version"})


def _names_modules(scenario: Scenario) -> bool:
    connectors = (each for instance in scenario.instances.values() for each in connectors_of(instance.args, scenario))
    paths = [each.config.get(f"{each.kind}_connector_module_path") for each in connectors]
    return any(paths) or any(path for _, path in scenario.mocks)
