"""This module takes from torch_npu's wheel into the cache: its ops' names and schemas, and their meta kernels."""

import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from ruamel.yaml import YAML

from ascendsim.errors import TargetError
from ascendsim.targets import catalog
from ascendsim.targets.cache import Cache
from ascendsim.targets.tree import Tree, parse_version

_LAYOUT = 2  # Raise this when the files in the cache change.
_SCHEMAS = "torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml"
_WRAPPERS = re.compile(r"torch_npu/onnx/wrapper\w*\.py")  # These replace some ops by functions of other signatures.
_META_KERNELS = "torch_npu/op_plugin/meta/_meta_registrations.py"


@dataclass(frozen=True)
class TorchNpuFiles:
    """This is the cached folder with the files that we take from one version of torch_npu's wheel."""

    folder: Path
    version: str
    is_pinned: bool  # The target asks for this very build.


def ensure_torch_npu(ascend: Tree, cache: Cache) -> TorchNpuFiles:
    """Return the files of the build that the target pins. If the index lacks that, return those of the nearest."""
    pins = (
        parse_version(clause.version)
        for requirement in ascend.requirements()
        if canonicalize_name(requirement.name) == "torch-npu"
        for clause in requirement.specifier
        if clause.operator in ("==", "===")
    )
    pin = next(filter(None, pins), None)
    wanted = pin or Version(catalog.DEFAULT_TORCH_NPU)

    def fetch(folder: Path, scratch: Path) -> None:
        from ascendsim.targets import index  # This is slow to import.

        version = _nearest(wanted, index.versions("torch-npu"))
        file = index.download("torch-npu", version, scratch, prefer_wheel=True, progress=cache.progress)
        try:
            with zipfile.ZipFile(file) as wheel:
                listed = YAML(typ="safe").load(wheel.read(_SCHEMAS))
                wrappers = "".join(wheel.read(name).decode() for name in wheel.namelist() if _WRAPPERS.fullmatch(name))
                texts = (wheel.read(name) for name in wheel.namelist() if name.endswith((".py", ".pyi", ".yaml")))
                names = {name.decode() for text in texts for name in re.findall(rb"npu_\w+", text)}
                (folder / "meta.py").write_bytes(wheel.read(_META_KERNELS))
        except (KeyError, zipfile.BadZipFile) as error:
            raise TargetError(f"cannot read the wheel of torch_npu {version}: {error}", "Upgrade ascendsim.") from error
        schemas, wrapped = [entry["func"] for entry in listed["custom"]], re.findall(r"torch_npu\.(\w+) = ", wrappers)
        (folder / "ops.json").write_text(json.dumps({"schemas": schemas, "wrapped": wrapped, "names": sorted(names)}))
        (folder / "version").write_text(str(version))

    folder = cache.ensure("torch_npu", f"{wanted}-{_LAYOUT}", fetch, needs=["version", "ops.json", "meta.py"])
    version = (folder / "version").read_text()
    return TorchNpuFiles(folder, version, Version(version) == pin)


def _nearest(wanted: Version, known: set[Version]) -> Version:
    """Prefer a build for the same torch, and then the first build that is not older."""
    kin = {each for each in known if each.release == wanted.release} or known or {wanted}
    return min((each for each in kin if each >= wanted), default=max(kin))
