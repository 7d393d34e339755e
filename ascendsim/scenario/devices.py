"""The bundled device profiles."""

import tomllib
from pathlib import Path

from ascendsim.errors import suggest
from ascendsim.interfaces import DeviceProfile
from ascendsim.scenario.schema import Scenario, source_of

_PROFILES = tomllib.loads((Path(__file__).parent.parent / "data" / "devices.toml").read_text())


def find_device(scenario: Scenario) -> DeviceProfile:
    name = scenario.device.lower()
    if name not in _PROFILES:
        raise source_of(scenario).error(("device",), f"there is no device '{name}'", suggest(name, _PROFILES))
    return DeviceProfile(name, **_PROFILES[name])
