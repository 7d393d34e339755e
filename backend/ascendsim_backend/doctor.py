"""The doctor checks what a real backend needs from this machine, and gives a remedy for each problem."""

import functools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from ascendsim.errors import AscendsimError
from ascendsim.targets.cache import Cache, Progress
from ascendsim.targets.tree import applicable
from ascendsim_backend import mooncake_wheel, namespace
from ascendsim_backend.binding import run_job
from ascendsim_backend.supervisor.handle import Supervisor

_IMPORT_S = 300
_DRIVER = Path("/usr/local/Ascend/driver/version.info")
_HCCN = Path("/etc/hccn.conf")
_INSTALL = "Install vllm-ascend into this Python environment, as its installation guide says."


@dataclass(frozen=True)
class Diagnosis:
    """A diagnosis is the result of one of the doctor's checks: what it found, and what the user can do about it."""

    name: str
    status: Literal["ok", "warning", "error"]
    found: str
    remedy: str = ""


class Machine:
    """This class tries native libraries in a process of their own, since they can crash or hang."""

    @functools.cached_property
    def torch_npu(self) -> dict[str, Any]:
        return self._try("torch_npu")

    @functools.cached_property
    def mooncake(self) -> dict[str, Any]:
        return self._try("mooncake")

    @property
    def devices(self) -> list[str]:
        return list(self.torch_npu.get("devices", ()))

    @property
    def lacks_mooncake(self) -> bool:
        """Return whether Mooncake is not installed at all, as in the images for the 310P. A broken one is not meant."""
        return bool(self.mooncake.get("error") == "ModuleNotFoundError: No module named 'mooncake'")

    @property
    def master(self) -> str | None:
        return shutil.which(
            "mooncake_master", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH')}"
        )

    def _try(self, library: str) -> dict[str, Any]:
        try:
            return dict(run_job(sys.executable, os.environ, "inspect_library", library, timeout_s=_IMPORT_S))
        except AscendsimError as error:
            return {"error": error.problem}


def diagnose(backend: str, progress: Progress) -> list[Diagnosis]:
    if backend == "cpu":
        return [_mooncake_wheel(progress), _namespace()]
    progress("Trying torch_npu and Mooncake")
    machine = Machine()
    # Only Mooncake's connectors need it, so a machine that has NPUs is of use without it.
    mooncake = _mooncake(machine, "warning" if machine.devices and machine.lacks_mooncake else "error")
    return [_driver(), *_cann(), *_device(machine), *_versions(), *mooncake, _links(), _namespace()]


def blockers(machine: Machine, *, mooncake: bool) -> Iterator[Diagnosis]:
    """Yield the problems that stop a run.

    If torch_npu sees a device, then CANN and the driver work, wherever they are.
    """
    for each in (*_device(machine), *(_mooncake(machine, "error") if mooncake else ())):
        if each.status == "error":
            yield Diagnosis(each.name, "error", each.found, f"{each.remedy} `ascendsim doctor` says more.")


def _judge(
    name: str, found: object, missing: str, remedy: str, status: Literal["warning", "error"] = "error"
) -> Diagnosis:
    return Diagnosis(name, "ok", str(found)) if found else Diagnosis(name, status, missing, remedy)


def _version_in(*files: Path) -> str | None:
    for file in filter(Path.is_file, files):
        if found := re.search(r"^version=(\S+)", file.read_text(errors="replace"), re.M | re.I):
            return found[1]
    return None


def _driver() -> Diagnosis:
    remedy = (
        "Install the Ascend driver. In a container, mount /usr/local/Ascend/driver and pass the /dev/davinci* devices."
    )
    return _judge("driver", _version_in(_DRIVER) or shutil.which("npu-smi"), f"no {_DRIVER}, and no npu-smi", remedy)


def _cann() -> Iterator[Diagnosis]:
    for name, variable, script in (
        ("CANN", "ASCEND_HOME_PATH", "ascend-toolkit"),
        ("NNAL", "ATB_HOME_PATH", "nnal/atb"),
    ):
        home = Path(os.environ.get(variable) or os.devnull)
        version = _version_in(*home.glob("*/ascend_toolkit_install.info")) if home.is_dir() else None
        remedy = f"Install {name}, and run `source /usr/local/Ascend/{script}/set_env.sh` in this shell."
        yield _judge(name, home.is_dir() and (version or home), f"{variable} names no folder", remedy)


def _device(machine: Machine) -> Iterator[Diagnosis]:
    found = machine.torch_npu
    remedy = (
        _INSTALL
        if "No module named" in found.get("error", "")
        else "Source CANN's set_env.sh, and use the torch that it pins."
    )
    yield _judge("torch_npu", found.get("version"), found.get("error", ""), remedy)
    names = ", ".join(f"{machine.devices.count(name)} x {name}" for name in dict.fromkeys(machine.devices))
    remedy = "Check `npu-smi info`, ASCEND_RT_VISIBLE_DEVICES, and that you may open /dev/davinci*."
    yield _judge("devices", names, "no NPU is visible", remedy)


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> Iterator[Diagnosis]:
    versions = {name: _installed(name) for name in ("vllm", "vllm-ascend")}
    for name, version in versions.items():
        yield _judge(name, version, "not installed", _INSTALL)
    if not (ascend := versions["vllm-ascend"]):
        return
    own = Version(ascend)
    wanted = [] if own.is_devrelease else [f"vllm=={own.base_version}"]
    for pin in applicable([*wanted, *(metadata.requires("vllm-ascend") or ())]):
        found = _installed(pin.name) if pin.name.startswith(("vllm", "torch", "triton")) else None
        if found and not pin.specifier.contains(found, prereleases=True):
            yield Diagnosis("versions", "warning", f"vllm-ascend {own} goes with {pin}, not {found}", f"Install {pin}.")


def _mooncake(machine: Machine, status: Literal["warning", "error"]) -> Iterator[Diagnosis]:
    remedy = "Mooncake's connectors need it. Build it with -DUSE_ASCEND_DIRECT=ON, as vllm-ascend's guide says."
    if any("310P" in card for card in machine.devices):
        remedy = "The 310P takes no KV connectors. Run scenarios without them."
    yield _judge("Mooncake", machine.mooncake.get("version"), machine.mooncake.get("error", ""), remedy, status)
    if not machine.lacks_mooncake:
        remedy = "A KV pool needs it. Add Mooncake's programs to PATH."
        yield _judge("mooncake_master", machine.master, "not on PATH", remedy)


def _mooncake_wheel(progress: Progress) -> Diagnosis:
    try:
        mooncake_wheel.ensure_mooncake(Cache(progress=progress))
    except AscendsimError as error:
        return Diagnosis("Mooncake", "error", error.problem, error.remedy)
    return Diagnosis("Mooncake", "ok", mooncake_wheel.REQUIREMENT)


def _links() -> Diagnosis:
    remedy = f"Mooncake reads the NPUs' own addresses there. In a container, mount {_HCCN}."
    return _judge("NPU addresses", _HCCN.is_file() and _HCCN, f"no {_HCCN}", remedy, "warning")


def _namespace() -> Diagnosis:
    if namespace.is_waived():
        return Diagnosis("network namespace", "ok", f"none is made, because {namespace.WAIVER} is set")
    with tempfile.TemporaryDirectory() as folder:
        try:
            Supervisor(Path(folder), Path(folder, "log"), isolated=True).close()
        except AscendsimError as error:
            return Diagnosis("network namespace", "error", error.problem, error.remedy)
    return Diagnosis("network namespace", "ok", "can be made")
