"""Device profiles: the bundled ones, and format 1 of the files that change one."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any

from ascendsim.errors import ScenarioError, suggest
from ascendsim.interfaces import DeviceProfile
from ascendsim.scenario.document import dump, read_document
from ascendsim.scenario.schema import Scenario, source_of

_PROFILES = tomllib.loads((Path(__file__).parent.parent / "data" / "devices.toml").read_text())
_DEFAULTS = _PROFILES.pop("default")
_WHOLE = ("hbm_bytes", "reserved_bytes", "link_peers")
_FIGURES = (*_DEFAULTS, "bf16_flops")
_MAY_BE_ZERO = ("_us", "_ms", "host_scale", "reserved_bytes")
_FITTED_TO = ("benchmark", "profile")


def find_device(scenario: Scenario) -> DeviceProfile:
    name, source = scenario.device.lower(), source_of(scenario)
    if name in _PROFILES:
        return _bundled(name)
    if os.path.exists(path := source.path("device", scenario.device)):
        return _read(path)
    remedy = "Check the path." if "." in name or os.sep in name else suggest(name, _PROFILES)
    raise source.error(("device",), f"there is no device or file '{scenario.device}'", remedy)


def profile_text(profile: DeviceProfile) -> str:
    """Every figure is written, so that the file means the same when the bundled ones change."""
    figures = {key: getattr(profile, key) for key in _FIGURES}
    rounded = {key: value if key in _WHOLE else float(f"{value:.5g}") for key, value in figures.items()}
    return dump({"version": 1, "base": profile.name, "fitted_to": list(profile.fitted_to), **rounded}, block=True)


def _bundled(name: str) -> DeviceProfile:
    return DeviceProfile(name, **_DEFAULTS | _PROFILES[name])


def _read(path: Path) -> DeviceProfile:
    document = read_document(path)

    def refuse(key: str, problem: str, remedy: str) -> ScenarioError:
        return ScenarioError(problem, remedy, document.where((key,)))

    if not isinstance(document.data, dict):
        raise refuse("", "a device profile is a mapping of keys", "Start with 'base: 910b3'.")
    data: dict[str, Any] = dict(document.data)
    if str(version := data.pop("version", 1)) != "1":
        raise refuse("version", f"this is device profile format {version}", "Upgrade ascendsim.")
    base, fitted = str(data.pop("base", "")).lower(), data.pop("fitted_to", None) or []
    if base not in _PROFILES:
        raise refuse("base", "'base' names no bundled device", suggest(base, _PROFILES))
    if not isinstance(fitted, list) or any(each not in _FITTED_TO for each in fitted):
        raise refuse("fitted_to", f"fitted_to cannot be {fitted}", f"List any of: {', '.join(_FITTED_TO)}.")
    for key, given in data.items():
        if key not in _FIGURES:
            raise refuse(key, f"unknown key '{key}'", suggest(key, _FIGURES))
        try:
            value = float(str(given))
        except ValueError:
            value = -1
        low = 0 if key.endswith(_MAY_BE_ZERO) else 1 if key in _WHOLE or key.endswith(("_s", "flops")) else 1e-6
        high = 1e18 if "bytes" in key or "flops" in key else 1e6
        if not low <= value <= high:
            raise refuse(key, f"{key} cannot be {given}", f"It should be a number from {low:g} to {high:g}.")
        data[key] = int(value) if key in _WHOLE else value
    profile = dataclasses.replace(_bundled(base), **data, fitted_to=tuple(fitted))
    if profile.reserved_bytes >= profile.hbm_bytes:
        raise refuse("hbm_bytes", "reserved_bytes leaves nothing of hbm_bytes", "Lower reserved_bytes.")
    return profile
