"""This module builds the folders of packages that a target imports: a shared base, and a small overlay of its own.

They are plain `pip install --target` folders. Unlike a virtual environment, such a folder can be renamed into
place once it is whole.
"""

import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Iterable
from concurrent.futures import Executor
from fnmatch import fnmatch
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ascendsim.files.package import DATA
from ascendsim.targets import catalog, pip
from ascendsim.targets.cache import Cache
from ascendsim.targets.tree import Tree, applicable

_MOST_PIPS = 12
_PINS = applicable((DATA / "runtime.txt").read_text().splitlines())
_BASE: dict[str, str] = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in _PINS}


def ensure_runtime(vllm: Tree, ascend: Tree, cache: Cache, helpers: Executor) -> tuple[Path, ...]:
    """Return the folders for `sys.path`, in order."""
    wanted = own_requirements(vllm.requirements(), ascend.requirements())
    build = partial(_build_overlay, wanted, cache)
    overlays = [helpers.submit(cache.ensure, "runtimes", entry_name("overlay", wanted), build)] if wanted else []
    name = entry_name("base", _PINS)
    _remove_triton(cache.root / "runtimes" / name, cache)  # An earlier release of ascendsim may have left it there.
    base = cache.ensure("runtimes", name, partial(_build_base, cache), needs=["torch/__init__.py"])
    return *(overlay.result() for overlay in overlays), base


def ensure_serving(vllm: Tree, cache: Cache) -> Path:
    """Return the folder of the further packages that real servers need."""
    wanted = [each for each in vllm.requirements() if any(fnmatch(each.name, name) for name in catalog.SERVING)]
    wanted.append(Requirement("ml-dtypes"))
    return cache.ensure("runtimes", entry_name("serving", wanted), partial(_build_overlay, wanted, cache))


def ensure_testing(cache: Cache) -> Path:
    """Return the folder with pytest, for the tests that run in the simulation."""
    wanted = list(map(Requirement, catalog.TESTING))
    build = partial(_build_overlay, wanted, cache)
    return cache.ensure("runtimes", entry_name("testing", wanted), build, needs=["pytest/__init__.py"])


def own_requirements(of_vllm: list[Requirement], of_ascend: list[Requirement]) -> list[Requirement]:
    """Return the requirements that the base does not meet.

    vllm-ascend is installed after vLLM, so its exact pins win.
    """
    merged: dict[str, Requirement] = {}
    for requirement in (*of_vllm, *of_ascend):
        name = canonicalize_name(requirement.name)
        exact = any(clause.operator == "==" for clause in requirement.specifier)
        earlier = merged[name].specifier if name in merged and not exact else ""
        merged[name] = Requirement(f"{name}{requirement.specifier & earlier}")
    return [
        requirement
        for name, requirement in sorted(merged.items())
        if _lacks(requirement) and (name not in _BASE or name in catalog.VERSION_SENSITIVE)
    ]


def _lacks(requirement: Requirement) -> bool:
    name = canonicalize_name(requirement.name)
    if any(fnmatch(name, pattern) for pattern in catalog.SKIPPED):
        return False
    return name not in _BASE or not requirement.specifier.contains(_BASE[name], prereleases=True)


def entry_name(kind: str, requirements: Iterable[object]) -> str:
    content = hashlib.sha256(" ".join(map(str, requirements)).encode()).hexdigest()[:10]
    return f"{kind}-{sys.implementation.cache_tag}-{platform.machine()}-{content}"


def _build_base(cache: Cache, folder: Path, scratch: Path) -> None:
    cache.progress(f"Installing {len(_PINS)} packages for the shared runtime (once)")
    pins, torch = [str(pin) for pin in _PINS if pin.name != "torch"], f"torch=={_BASE['torch']}"
    count = min(2 * (os.cpu_count() or 1), _MOST_PIPS)  # More pips than cores keep each core busy to the end.
    groups = [pins[index::count] for index in range(count)]
    *errors, no_cpu_build = pip.install_groups([*groups, [f"{torch}+cpu"]], folder, scratch)
    for error in filter(None, errors):
        raise error
    if no_cpu_build:
        cache.progress("Installing torch: your pip settings offer no CPU build, so this takes several GB (once)")
        pip.install([torch], folder, scratch, with_dependencies=True)  # it needs its CUDA libraries in order to load
    _remove_triton(folder, cache)


def _remove_triton(base: Path, cache: Cache) -> None:
    """torch's CUDA build brings NVIDIA's Triton, and would import it in place of our stand-in for triton-ascend."""
    for package in base.glob("triton*"):
        shutil.rmtree(package, ignore_errors=True)
        shutil.rmtree(cache.bytecode_of(package), ignore_errors=True)


def _build_overlay(wanted: list[Requirement], cache: Cache, folder: Path, scratch: Path) -> None:
    tried: set[str] = set()
    while wanted:
        batch = {canonicalize_name(each.name): each for each in reversed(wanted[:_MOST_PIPS])}
        cache.progress(f"Installing {', '.join(sorted(batch))} for this target (once)")
        errors = pip.install_groups([[str(each)] for each in batch.values()], folder, scratch)
        for name, error in zip(batch, errors, strict=True):
            # Vendors' packages are often not on the index. If the target imports it, the run is `unsupported`.
            if error and name in _BASE:
                raise error
        tried.update(batch)
        needed = (*wanted, *filter(_lacks, _requirements_in(folder)))
        wanted = [each for each in needed if canonicalize_name(each.name) not in tried]


def _requirements_in(folder: Path) -> list[Requirement]:
    return applicable([line for found in distributions(path=[str(folder)]) for line in found.requires or ()])
