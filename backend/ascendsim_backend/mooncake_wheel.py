"""This module fetches the real Mooncake for the `cpu` backend, and the system libraries that its wheel leaves out."""

import ctypes.util
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ascendsim.errors import TargetError
from ascendsim.targets import pip
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import entry_name

REQUIREMENT = "mooncake-transfer-engine-non-cuda==0.3.13.post1"
_DEBIAN_PACKAGES = {
    "ibverbs": "libibverbs1",
    "nl-3": "libnl-3-200",
    "nl-route-3": "libnl-route-3-200",
    "numa": "libnuma1",
}
REMEDY = (
    "Install libibverbs, libnuma and libcurl: `apt-get install libibverbs1 libnuma1 libcurl4`, or `dnf install` them."
)


@dataclass(frozen=True)
class Wheel:
    """This says where Mooncake's wheel is unpacked, and where the system libraries are that it needs."""

    folder: Path
    libraries: Path

    @property
    def master(self) -> Path:
        return self.folder / "mooncake" / "mooncake_master"


def ensure_mooncake(cache: Cache, requirement: str = REQUIREMENT) -> Wheel:
    def install(folder: Path, scratch: Path) -> None:
        cache.progress("Installing Mooncake (once)")
        pip.install([requirement], folder, scratch)

    folder = cache.ensure("runtimes", entry_name("mooncake", [requirement]), install)
    missing = [package for name, package in _DEBIAN_PACKAGES.items() if not ctypes.util.find_library(name)]
    libraries = folder
    if missing:
        libraries = cache.ensure("runtimes", entry_name("libraries", missing), lambda *at: _unpack(missing, cache, *at))
    wheel = Wheel(folder, libraries)
    tried = subprocess.run([wheel.master, "--version"], env={"LD_LIBRARY_PATH": str(libraries)}, capture_output=True)
    if b"error while loading" in tried.stderr:
        raise TargetError(
            f"Mooncake cannot start: {tried.stderr.decode(errors='replace').split(': ', 2)[2].strip()}", REMEDY
        )
    return wheel


def _unpack(packages: list[str], cache: Cache, folder: Path, scratch: Path) -> None:
    """Unpack Debian packages into the cache, from the machine's apt sources.

    This needs no root, and changes no system file.
    """
    cache.progress(f"Fetching {', '.join(packages)} for Mooncake (once)")
    (scratch / "lists/partial").mkdir(parents=True)
    settings = f"Dir::State::lists={scratch / 'lists'}", f"Dir::Cache={scratch}", "Debug::NoLocking=1"
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    try:
        subprocess.run([*apt, "update"], capture_output=True)  # one dead source does not matter
        subprocess.run([*apt, "download", *packages], cwd=scratch, capture_output=True, check=True)
        for archive in scratch.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", archive, scratch / "root"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise TargetError(f"Mooncake needs {', '.join(packages)}, and apt did not provide them", REMEDY) from None
    for library in (scratch / "root").rglob("lib*.so.*"):
        shutil.copy(library, folder)
