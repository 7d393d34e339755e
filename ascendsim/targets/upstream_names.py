"""A probe of ours may miss because a release never had the name, or because upstream has renamed it.

`data/upstream_names.toml` says which modules of the tested releases define each name that we probe. A target must have
what its neighbouring tested releases share. `benchmarks/upstream_names.py` writes the file.
"""

import functools
import re
import tomllib
from pathlib import Path

from packaging.version import Version

from ascendsim.files.package import DATA
from ascendsim.targets import catalog
from ascendsim.targets.target import Target
from ascendsim.targets.tree import Tree

FILE = DATA / "upstream_names.toml"


@functools.cache
def recorded() -> dict[str, dict[str, list[str]]]:
    """Return the names of each module, by the first and the last tested release that define them there."""
    return tomllib.loads(FILE.read_text())


def lost_names(target: Target) -> tuple[tuple[str, str], ...]:
    """Return each module and name that the target should have, and that is no longer in the module's source."""
    own = target.ascend.version()
    neighbours = {
        "vllm": _neighbours(target.vllm_version, [Version(Version(each).base_version) for each in catalog.TESTED]),
        # A commit may be older than the release that goes with its vLLM.
        "vllm_ascend": _neighbours(own or Version(f"{target.vllm_version.base_version}.dev0"), None),
    }
    lost = []
    for module, spans in recorded().items():
        package = module.partition(".")[0]
        before, after = neighbours[package]
        expected = [name for span, names in spans.items() if _covers(span, before, after) for name in names]
        file = source_of(target.vllm if package == "vllm" else target.ascend, module)
        if expected and file:
            text = file.read_text(errors="replace")
            lost += [(module, name) for name in expected if not _has_word(text, name)]
    return tuple(lost)


def _neighbours(version: Version, versions: list[Version] | None) -> tuple[int, int]:
    """Return the places of the tested releases on each side of a version. Past the newest, that one is both."""
    versions = versions or list(map(Version, catalog.TESTED))
    before = sum(each <= version for each in versions) - 1
    after = sum(each < version for each in versions)
    return before, min(max(before, after), len(versions) - 1)


def _covers(span: str, before: int, after: int) -> bool:
    first, last = map(catalog.TESTED.index, span.split(" to "))
    return first <= before and after <= last


def source_of(tree: Tree, module: str) -> Path | None:
    path = tree.root.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


def _has_word(text: str, name: str) -> bool:
    """Search for the name first, and look at its neighbours then. That is many times quicker than a leading \\b."""
    return re.search(rf"{name}(?<!\w{name})(?!\w)", text) is not None
