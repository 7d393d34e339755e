"""A target's wheel lacks its Dockerfiles, its C++ source and its examples. This module finds them."""

import re
from collections.abc import Callable
from pathlib import Path

from ascendsim.targets import archive, catalog
from ascendsim.targets.cache import Cache
from ascendsim.targets.tree import Tree

_DOCKERFILES = {"A2": "Dockerfile", "A3": "Dockerfile.a3", "A5": "Dockerfile.a5", "_310P": "Dockerfile.310p"}
_CANN = re.compile(r"""(?:^FROM \S+/cann:|^ARG CANN_VERSION=["']?)(\d+\.\d+\.\w+?)(?:[-_"']|$)""", re.M)
_MOONCAKE = re.compile(r"""^ARG MOONCAKE_(?:TAG|VERSION)=["']?v?(\d+)\.(\d+)\.(\d+)""", re.M)
_USUAL_MOONCAKE = 0, 3, 13


def ensure_sources(ascend: Tree, cache: Cache) -> Path | None:
    """Return the folder with the target's Dockerfiles and `csrc/`: its own, or that of its release."""
    return _ensure(ascend, cache, "csrc", "vllm_ascend_sources", archive.unpack_native_sources)


def ensure_examples(ascend: Tree, cache: Cache) -> Path | None:
    """Return the folder with the target's `examples/`: its own, or that of its release."""
    return _ensure(ascend, cache, "examples", "vllm_ascend_examples", archive.unpack_examples)


def _ensure(ascend: Tree, cache: Cache, part: str, kind: str, unpack: Callable[[Path, Path], None]) -> Path | None:
    version = ascend.version()
    if (ascend.root / part).is_dir():
        return ascend.root
    if version is None or version.is_devrelease or version.local:
        return None

    def fetch(folder: Path, scratch: Path) -> None:
        from ascendsim.targets import index  # This is slow to import.

        if version in index.versions("vllm-ascend"):
            unpack(index.download("vllm-ascend", version, scratch, prefer_wheel=False, progress=cache.progress), folder)

    return cache.ensure(kind, str(version), fetch)


def image_contents(sources: Path | None, generation: str) -> tuple[str, tuple[str, ...], tuple[int, ...], bool]:
    """Return what the target's image for this generation of device has: CANN, further packages, Mooncake and Triton."""
    file = sources and sources / _DOCKERFILES[generation]
    text = file.read_text(errors="replace") if file and file.is_file() else ""
    text = re.sub(r"(?m)^\s*#.*", "", text)
    cann = _CANN.search(text)
    packages = (name for word, names in catalog.IMAGE_PACKAGES.items() if word in text for name in names)
    mooncake = tuple(map(int, found.groups())) if (found := _MOONCAKE.search(text)) else _USUAL_MOONCAKE
    has_triton = re.findall(r"(\w*install)\b[^&;\n]*triton-ascend", text)[-1:] != ["uninstall"]
    return cann[1] if cann else catalog.DEFAULT_CANN, tuple(packages), mooncake, has_triton
