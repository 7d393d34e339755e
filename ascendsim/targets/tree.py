"""This module reads facts about a package from a git checkout, an unpacked release or site-packages."""

import ast
import re
import tomllib
from dataclasses import dataclass
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

EntryPoints = dict[str, dict[str, str]]  # group -> name -> "module:function"


@dataclass(frozen=True)
class Tree:
    """A tree is a folder that holds one Python package, such as a checkout, an unpacked release or site-packages."""

    root: Path
    package: str

    @property
    def folder(self) -> Path:
        return self.root / self.package

    def exists(self) -> bool:
        return (self.folder / "__init__.py").is_file()

    def version(self) -> Version | None:
        generated = re.search(r"^__version__ = .*['\"](.+)['\"]", self._text(f"{self.package}/_version.py"), re.M)
        distribution = self._distribution()
        if generated:
            return parse_version(generated[1])
        if distribution:
            return parse_version(distribution.version)
        return None

    def vllm_tag(self) -> Version | None:
        """Return the vLLM release that a vllm-ascend checkout builds its own images with."""
        return parse_version(self._text(".github/vllm-release-tag.commit")) or named_release(self._text("Dockerfile"))

    def vllm_commit(self) -> str | None:
        """Return the commit of vLLM's main branch that a vllm-ascend checkout is tested with too."""
        texts = self._text(".github/vllm-main-verified.commit"), self._text("Dockerfile")
        found = re.search(r"^(?:ARG VLLM_COMMIT=)?([\da-f]{40})$", "\n".join(texts), re.M)
        return found and found[1]

    def requirements(self) -> list[Requirement]:
        # vLLM's common.txt leaves out the CUDA packages that its metadata lists.
        listed = self._text("requirements/common.txt") or (self._is_project() and self._text("requirements.txt"))
        distribution = self._distribution()
        if listed:
            lines = listed.splitlines()
        elif distribution:
            lines = distribution.requires or []
        else:
            lines = []
        return applicable([line.partition("#")[0] for line in lines])

    def entry_points(self) -> EntryPoints:
        """Return the entry points. Source files are read first, so that an edit to them works without a build."""
        return self._from_setup() or self._from_pyproject() or self._from_metadata() or self._from_package()

    def _is_project(self) -> bool:
        return (self.root / "setup.py").is_file() or (self.root / "pyproject.toml").is_file()

    def _text(self, name: str) -> str:
        """Return the text of a file under the root, or an empty string if it cannot be read."""
        try:
            return (self.root / name).read_text(errors="replace")
        except OSError:
            return ""

    def _distribution(self) -> Distribution | None:
        folders = [*self.root.glob(f"{self.package}-*.dist-info"), *self.root.glob(f"{self.package}.egg-info")]
        if folders:
            return PathDistribution(folders[0])
        return PathDistribution(self.root) if (self.root / "PKG-INFO").is_file() else None

    def _from_setup(self) -> EntryPoints:
        try:
            for node in ast.walk(ast.parse(self._text("setup.py"))):
                if isinstance(node, ast.keyword) and node.arg == "entry_points":
                    return {
                        group: dict(line.replace(" ", "").split("=", 1) for line in lines)
                        for group, lines in ast.literal_eval(node.value).items()
                    }
        except (SyntaxError, ValueError):
            pass
        return {}

    def _from_pyproject(self) -> EntryPoints:
        try:
            return dict(tomllib.loads(self._text("pyproject.toml"))["project"]["entry-points"])
        except (tomllib.TOMLDecodeError, KeyError):
            return {}

    def _from_metadata(self) -> EntryPoints:
        found: EntryPoints = {}
        distribution = self._distribution()
        if distribution:
            for point in distribution.entry_points:
                found.setdefault(point.group, {})[point.name] = point.value
        return found

    def _from_package(self) -> EntryPoints:
        """Guess the entry points of a bare package.

        vllm-ascend's plugins are the `register` functions of its `__init__`.
        """
        names = re.findall(r"^def (register\w*)\(\)", self._text(f"{self.package}/__init__.py"), re.M)
        if "register" not in names:
            return {}
        return {
            "vllm.platform_plugins": {"ascend": f"{self.package}:register"},
            "vllm.general_plugins": {name: f"{self.package}:{name}" for name in names if name != "register"},
        }


def parse_version(text: str) -> Version | None:
    try:
        return Version(text.strip().strip("\"'"))
    except InvalidVersion:
        return None


def named_release(dockerfile: str) -> Version | None:
    """Return the vLLM release that a Dockerfile's text names."""
    named = re.findall(r"^ARG VLLM_(?:TAG|COMMIT)=(\S+\.\S+)", dockerfile, re.M)
    return next(filter(None, map(parse_version, named)), None)


def applicable(lines: list[str]) -> list[Requirement]:
    """Return the requirements that hold on this machine. Options, such as `-r`, and direct URLs are left out."""
    found = []
    for line in lines:
        try:
            requirement = Requirement(line.strip())
        except InvalidRequirement:
            continue
        if not requirement.url and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found.append(requirement)
    return found
