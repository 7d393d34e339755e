"""This module reads device profiles: the bundled ones, and files of format 1 that change one."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from ascendsim.errors import ScenarioError, suggest
from ascendsim.files.package import DATA
from ascendsim.interfaces import DeviceProfile
from ascendsim.scenario.document import dump, read_document
from ascendsim.scenario.explanations import first_error, problem_and_remedy
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.scenario.sections import Number, Section

_PROFILES = tomllib.loads((DATA / "devices.toml").read_text())
_DEFAULTS = _PROFILES.pop("default")

_Bytes = Annotated[float, Field(ge=0, le=1e18), Number, AfterValidator(int)]  # YAML reads 6.4e10 as a float.
_Rate = Annotated[float, Field(ge=1, le=1e18), Number]
_Efficiency = Annotated[float, Field(ge=1e-6, le=1e6), Number]
_Cost = Annotated[float, Field(ge=0, le=1e6), Number]


class _Figures(Section):
    """A file may change any of these figures of its base device."""

    hbm_bytes: _Bytes | None = None
    reserved_bytes: _Bytes | None = None
    hbm_bytes_per_s: _Rate | None = None
    compute_efficiency: _Efficiency | None = None
    memory_efficiency: _Efficiency | None = None
    link_bytes_per_s: _Rate | None = None
    link_peers: Annotated[float, Field(ge=1, le=1e6), Number, AfterValidator(int)] | None = None
    link_efficiency: _Efficiency | None = None
    host_link_bytes_per_s: _Rate | None = None
    kernel_us: _Cost | None = None
    collective_us: _Cost | None = None
    launch_us: _Cost | None = None
    graph_us: _Cost | None = None
    host_op_us: _Cost | None = None
    numpy_op_us: _Cost | None = None
    python_line_us: _Cost | None = None
    sync_us: _Cost | None = None
    prepare_us: _Cost | None = None
    context_us: _Cost | None = None
    schedule_us: _Cost | None = None
    request_us: _Cost | None = None
    host_scale: _Cost | None = None
    api_ms: _Cost | None = None
    bf16_flops: _Rate | None = None


class _ProfileFile(_Figures):
    """A profile file changes some figures of the device profile that `base` names."""

    version: int = 1
    base: str
    fitted_to: tuple[Literal["benchmark", "profile"], ...] = ()


def find_device(scenario: Scenario) -> DeviceProfile:
    name, source = scenario.device.lower(), source_of(scenario)
    if name in _PROFILES:
        return _bundled(name)
    if os.path.exists(path := source.path("device", scenario.device)):
        return _read(path)
    remedy = "Check the path." if "." in name or os.sep in name else suggest(name, _PROFILES)
    raise source.error(("device",), f"there is no device or file '{scenario.device}'", remedy)


def profile_text(profile: DeviceProfile) -> str:
    """Return the text of a profile's file.

    It has every figure, so it keeps its meaning when a bundled profile changes.
    """
    figures = {key: getattr(profile, key) for key in _Figures.model_fields}
    rounded = {key: value if isinstance(value, int) else float(f"{value:.5g}") for key, value in figures.items()}
    return dump({"version": 1, "base": profile.name, "fitted_to": list(profile.fitted_to), **rounded}, block=True)


def _bundled(name: str) -> DeviceProfile:
    return DeviceProfile(name, **_DEFAULTS | _PROFILES[name])


def _read(path: Path) -> DeviceProfile:
    document = read_document(path)

    def refuse(key: str, problem: str, remedy: str) -> ScenarioError:
        return ScenarioError(problem, remedy, document.where((key,)))

    if not isinstance(document.data, dict):
        raise refuse("", "a device profile is a mapping of keys", "Start with 'base: 910b3'.")
    if str(version := document.data.get("version", 1)) != "1":
        raise refuse("version", f"this is device profile format {version}", "Upgrade ascendsim.")
    try:
        file = _ProfileFile.model_validate(document.data)
    except ValidationError as invalid:
        error = first_error(invalid)
        raise refuse(str(error["loc"][0]), *problem_and_remedy(error, error["loc"], _ProfileFile)) from None
    if (base := file.base.lower()) not in _PROFILES:
        raise refuse("base", "'base' names no bundled device", suggest(base, _PROFILES))
    profile = dataclasses.replace(
        _bundled(base), **{key: value for key, value in file if value is not None and key not in ("version", "base")}
    )
    if profile.reserved_bytes >= profile.hbm_bytes:
        raise refuse("hbm_bytes", "reserved_bytes leaves nothing of hbm_bytes", "Lower reserved_bytes.")
    return profile
