"""This module turns what the user names (a release, a path, a commit or "installed") into folders to import."""

import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ascendsim.errors import TargetError
from ascendsim.files.watched import note_input
from ascendsim.protocol.messages import Image
from ascendsim.targets import archive, commits
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_runtime
from ascendsim.targets.sources import ensure_sources, image_contents
from ascendsim.targets.torch_npu import TorchNpuFiles, ensure_torch_npu
from ascendsim.targets.tree import Tree, parse_version

INSTALLED = "installed"


@dataclass(frozen=True)
class Target:
    """A target is the vllm-ascend under test, with its vLLM and the folders of the packages that they import."""

    name: str
    ascend: Tree
    vllm: Tree
    vllm_version: Version
    runtime: tuple[Path, ...]
    bytecode: Path
    sources: Path | None = None  # This folder has its Dockerfiles and its C++ source.
    torch_npu: TorchNpuFiles | None = None
    notes: tuple[str, ...] = ()
    commit: tuple[Path, str] | None = None  # This is the repository and the revision, if the target is in git.

    def image(self, generation: str) -> Image:
        files = self.torch_npu
        assert files is not None
        return Image(*image_contents(self.sources, generation), str(files.folder), files.version, files.is_pinned)


def resolve(name: str, vllm: str | None, cache: Cache, *, runtime: bool = True) -> Target:
    """Find the target's folders, and fetch whatever is not cached yet."""
    if place := commits.split(name):
        place = place[0], commits.commit_of(*place)
    ascend = Tree(commits.export(*place, cache), "vllm_ascend") if place else _tree(name, "vllm_ascend", cache)
    if not ascend.entry_points().get("vllm.platform_plugins"):
        raise TargetError("it declares no vLLM platform plugin", "Name a whole vllm-ascend checkout.", str(ascend.root))
    paired = _paired_version(ascend)
    beside = Tree(ascend.root, "vllm")
    notes = []
    commit = place
    if not commit and (ascend.root / ".git").exists():
        commit = ascend.root, "HEAD"
    if commit and not (paired or vllm or beside.exists()):
        paired = commits.nearest_release(*commit)
        notes.append(f"This commit names no vLLM release, so it got the nearest in its history, {paired}.")
    if vllm is not None or name == INSTALLED:
        engine = _tree(vllm or INSTALLED, "vllm", cache)
    elif beside.exists():
        note_input(beside.folder)
        engine = beside
    elif paired:
        engine = _release("vllm", paired, cache)
    else:
        remedy = "Name it with --vllm VERSION or --vllm PATH."
        raise TargetError("cannot tell which vLLM goes with this vllm-ascend", remedy, str(ascend.root))
    version = engine.version() or paired
    if version is None:
        remedy = "Write the release that it is nearest to into vllm/_version.py, as __version__ = '0.26.0'."
        raise TargetError("cannot tell this vLLM's version, which vllm-ascend asks for", remedy, str(engine.root))
    release = parse_version(name)
    if place:
        label = commits.label(*place)
    elif release:
        label = str(release)
    elif name == INSTALLED:
        label = name
    else:
        label = str(ascend.root)
    pinned = None if release or vllm else ascend.vllm_commit()
    if pinned:
        notes.append(
            f"It ran with the release vLLM {version}. Upstream also pins vLLM's commit {pinned[:10]}, and code for "
            "that commit alone did not run. --vllm PATH pairs it with a checkout of vLLM."
        )
    if not runtime:
        return Target(label, ascend, engine, version, (), cache.bytecode, notes=tuple(notes), commit=commit)
    with ThreadPoolExecutor() as helpers:
        others = helpers.submit(lambda: (ensure_sources(ascend, cache), ensure_torch_npu(ascend, cache)))
        folders = ensure_runtime(engine, ascend, cache, helpers)
        files = others.result()
    return Target(label, ascend, engine, version, folders, cache.bytecode, *files, (*notes, *cache.mended), commit)


def cached_releases(cache: Cache) -> dict[Version, Path]:
    versions = {parse_version(entry.name): entry for entry in cache.entries("vllm_ascend")}
    return dict(sorted((version, entry) for version, entry in versions.items() if version))


def remove_release(name: str, cache: Cache) -> None:
    """Remove a release from the cache. Remove its vLLM too, unless another cached release uses that."""
    releases, version = cached_releases(cache), parse_version(name)
    if version not in releases:
        raise TargetError(f"{name} is not a cached release", "`ascendsim targets list` shows those that are.")
    cache.remove(releases.pop(version))
    for kind in ("vllm_ascend_sources", "vllm_ascend_examples"):
        cache.remove(cache.root / kind / str(version))
    if all(other.base_version != version.base_version for other in releases):
        cache.remove(cache.root / "vllm" / version.base_version)


def _paired_version(ascend: Tree) -> Version | None:
    """Return the vLLM version that goes with a vllm-ascend.

    That is its own, without an rc or post suffix. A development version names none.
    """
    own = ascend.version()
    return ascend.vllm_tag() or (Version(own.base_version) if own and not own.is_devrelease else None)


def _tree(name: str, package: str, cache: Cache) -> Tree:
    """Find a package by what the user named: "installed", a version or a path."""
    project = package.replace("_", "-")
    if name == INSTALLED:
        spec = importlib.util.find_spec(package)  # finds it without running it
        if spec is None or spec.origin is None:
            remedy = "Install ascendsim into the same environment, or name a release or a checkout."
            raise TargetError(f"{project} is not installed in this Python environment", remedy)
        note_input(Path(spec.origin).parent)
        return Tree(Path(spec.origin).parent.parent, package)
    if version := parse_version(name):
        return _release(package, version, cache)
    path = Path(os.path.expanduser(name)).resolve()
    candidates = [Tree(path, package)]
    if path.name == package:  # The user may have named the package's own folder.
        candidates.append(Tree(path.parent, package))
    for tree in candidates:
        if os.path.isfile(tree.folder / "__init__.py"):
            note_input(tree.folder)
            return tree
    problem = f"the folder holds no {package}/__init__.py" if os.path.isdir(path) else "no such release or folder"
    raise TargetError(
        problem,
        f"Name a {project} release by its version, a checkout by its path, a commit as PATH@REV, or 'installed'.",
        name,
    )


def _release(package: str, version: Version, cache: Cache) -> Tree:
    """Return a release from the cache. Download it first, if it is not there."""

    def fetch(folder: Path, scratch: Path) -> None:
        from ascendsim.targets import index  # slow to import, and a cached target has no need of it

        # On Ascend vLLM is installed from source, and its wheels are 200-450 MB of CUDA.
        project, prefer_wheel = package.replace("_", "-"), package != "vllm"
        file = index.download(project, version, scratch, prefer_wheel=prefer_wheel, progress=cache.progress)
        cache.progress(f"Unpacking {project} {version}")
        archive.unpack(file, package, folder)

    return Tree(cache.ensure(package, str(version), fetch, needs=[f"{package}/__init__.py"]), package)
