"""A history lists the targets that a bisection may try, the oldest first."""

import os
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from ascendsim.errors import AscendsimError
from ascendsim.targets import commits, index
from ascendsim.targets.catalog import TESTED
from ascendsim.targets.tree import parse_version


class History(Protocol):
    """A history is an ordered line of targets, which are either releases or commits."""

    def target(self, name: str) -> str:
        """Return the target that the user means by a name."""

    def is_before(self, one: str, other: str) -> bool: ...

    def between(self, earlier: str, later: str) -> list[str]:
        """Return the targets from one to the other, with both."""

    def ends(self) -> tuple[str | None, str]:
        """Return the oldest target that is worth a try, if there is one, and the newest."""

    def describe(self, target: str) -> str: ...


def history_of(names: list[str], repository: Path | None) -> History:
    """Return the history that has these names. With a repository, a name such as v0.13.0 is a tag."""
    repositories = {place[0] for place in map(commits.split, names) if place}
    if repository:
        repositories.add(repository.resolve())
    if len(repositories) > 1:
        raise AscendsimError("the commits are of different repositories", "Name commits of one clone.")
    if not repositories and all("." in name and parse_version(name) for name in names):
        return Releases()
    return Commits(repositories.pop() if repositories else Path.cwd())


class Releases:
    """This history has the published releases of vllm-ascend."""

    def __init__(self) -> None:
        self._versions = sorted(each for each in index.versions("vllm-ascend") if not each.is_devrelease)

    def target(self, name: str) -> str:
        if Version(name) not in self._versions:
            raise AscendsimError("vllm-ascend has no such release", "For a tag of a clone, add --repository.", name)
        return str(Version(name))

    def is_before(self, one: str, other: str) -> bool:
        return Version(one) < Version(other)

    def between(self, earlier: str, later: str) -> list[str]:
        return [str(each) for each in self._versions if Version(earlier) <= each <= Version(later)]

    def ends(self) -> tuple[str | None, str]:
        return TESTED[0], str(self._versions[-1])

    def describe(self, target: str) -> str:
        return target


class Commits:
    """This history has the commits of one git repository."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository

    def target(self, name: str) -> str:
        if place := commits.split(name):
            revision = place[1]
        elif os.path.isdir(name) and Path(name).resolve() == self._repository:
            revision = "HEAD"
        else:
            revision = name
        return commits.label(self._repository, commits.commit_of(self._repository, revision))

    def is_before(self, one: str, other: str) -> bool:
        return one != other and not self._git("rev-list", "-1", f"{_commit(other)}..{_commit(one)}")

    def between(self, earlier: str, later: str) -> list[str]:
        """Leave out the commits that change nothing that runs. A merge counts as one commit."""
        if not self.is_before(earlier, later):
            problem = f"neither of {_commit(earlier)} and {_commit(later)} comes from the other"
            raise AscendsimError(problem, "Name two commits of one branch. `git merge-base` gives one that both share.")
        span = f"{_commit(earlier)}..{_commit(later)}"
        log = self._git("log", "--first-parent", "--reverse", "--no-renames", "--name-only", "--format=/%H", span)
        entries = [entry.split() for entry in "\n".join(["", *log]).split("\n/")[1:]]
        used = []
        for commit, *files in entries:
            if any(commits.USED.fullmatch(file) for file in files):
                used.append(commits.label(self._repository, commit))
        # The last used commit has the same code as `later`, so it can take its place.
        return [earlier, *used] if used else [earlier, later]

    def ends(self) -> tuple[str | None, str]:
        return None, self.target("HEAD")

    def describe(self, target: str) -> str:
        return self._git("show", "-s", "--format=%h %s", "--abbrev=10", _commit(target))[0]

    def _git(self, *arguments: str) -> list[str]:
        return commits.lines(self._repository, *arguments)


def _commit(target: str) -> str:
    return target.rpartition("@")[2]
