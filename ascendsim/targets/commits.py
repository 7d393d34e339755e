"""This module reads commits from a git repository. It never writes to the repository or its work tree."""

import contextlib
import io
import itertools
import os
import re
import subprocess
import zlib
from pathlib import Path

from packaging.version import Version

from ascendsim.errors import TargetError
from ascendsim.targets.cache import Cache
from ascendsim.targets.tree import named_release

# Only these files decide a run.
USED = re.compile(
    r"vllm_ascend/.*|csrc/([^/]*\.(cpp|h)|.*(meta|_adpt)\.h)|examples/.*proxy.*\.py|setup\.py|pyproject\.toml|requirements\.txt"
    r"|Dockerfile[^/]*|\.github/vllm-[^/]*|vllm_ascend-[^/]*\.dist-info/.*"
)
_KIND, _KEPT = "commits", 64
_MAIN_BRANCHES = ("main", "origin/main", "upstream/main")


def git(repository: Path, *arguments: str, given: bytes = b"") -> bytes:
    """Run git in the repository with `given` as its input, and return its output."""
    try:
        result = subprocess.run(["git", "-C", repository, *arguments], input=given, capture_output=True, check=False)
    except FileNotFoundError:
        raise TargetError("git is not installed", "Install it, or name a folder or a release instead.") from None
    if result.returncode:
        problem = result.stderr.decode(errors="replace").strip().removeprefix("fatal: ") or "git finds no such commit"
        remedy = "Name a git checkout and a commit that it has. A shallow clone may need `git fetch --unshallow`."
        raise TargetError(problem.splitlines()[0], remedy, f"{repository} ({arguments[-1]})")
    return result.stdout


def lines(repository: Path, *arguments: str) -> list[str]:
    """Run git, and return the lines of its output."""
    return git(repository, *arguments).decode(errors="replace").splitlines()


def split(name: str) -> tuple[Path, str] | None:
    """Return the folder and the revision of PATH@REV. A folder whose own name has an @ is no such thing."""
    if os.path.isdir(os.path.expanduser(name)):
        return None
    for at in re.finditer("@", name):
        path = os.path.expanduser(name[: at.start()])
        if os.path.isdir(path):
            return Path(path).resolve(), name[at.end() :]
    return None


def commit_of(repository: Path, revision: str) -> str:
    """Return the full hash of the commit that a revision names."""
    return lines(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")[0]


def label(repository: Path, commit: str) -> str:
    return f"{repository}@{commit[:10]}"


def merge_base(repository: Path, revision: str) -> str:
    """Return where the revision has left main. Of several copies of main, the one that is furthest along counts."""
    known = lines(repository, "for-each-ref", "--format=%(refname:short)", "refs/heads/main", "refs/remotes/*/main")
    if not (mains := [name for name in _MAIN_BRANCHES if name in known]):
        raise TargetError("it has no branch main to compare with", "Name the base with --base.", str(repository))
    return lines(repository, "merge-base", commit_of(repository, revision), *mains)[0]


def titles_between(repository: Path, one: str, other: str) -> list[str]:
    """Return the titles of the commits that only one of the two revisions has."""
    return lines(repository, "log", "--no-merges", "--format=%s", f"{one}...{other}", "--", "vllm_ascend")


def _used_files(repository: Path, commit: str) -> dict[str, str]:
    """Return the blob id of each file of the commit that decides a run, by its path."""
    listed = os.fsdecode(git(repository, "ls-tree", "-r", "-z", "--full-tree", commit))
    files = {}
    for entry in listed.split("\0"):
        if found := re.fullmatch(r"100\d+ blob (\w+)\t(.*)", entry, re.S):
            blob, path = found.groups()
            if USED.fullmatch(path) and ".." not in path.split("/"):
                files[path] = blob
    return files


def export(repository: Path, commit: str, cache: Cache) -> Path:
    """Return a folder with the commit's files. The cache keeps only the commits that were used last."""

    def build(folder: Path, scratch: Path) -> None:
        files = _used_files(repository, commit)
        contents = io.BytesIO(git(repository, "cat-file", "--batch", given="\n".join([*files.values(), ""]).encode()))
        for name in files:
            if not (size := contents.readline().split()[-1]).isdigit():
                raise TargetError(f"the clone lacks {name}", "Fetch the whole commit.", label(repository, commit))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents.read(int(size) + 1)[:-1])
        for old in sorted(cache.entries(_KIND), key=os.path.getmtime)[:-_KEPT]:
            cache.remove(old)

    entry = cache.ensure(_KIND, f"{commit}-{zlib.crc32(USED.pattern.encode()):x}", build)
    with contextlib.suppress(OSError):  # The cache may be read-only.
        os.utime(entry)
    return entry


def nearest_release(repository: Path, commit: str) -> Version | None:
    """Return the vLLM release that the repository's Dockerfile has named most shortly before or after the commit."""
    pattern = "-G^ARG VLLM_(TAG|COMMIT)="
    log = lines(repository, "log", "--first-parent", "--format=%ct %H", pattern, commit, "HEAD", "--", "Dockerfile")
    changes = sorted((int(time), name) for time, name in map(str.split, log))
    now = int(lines(repository, "show", "-s", "--format=%ct", commit)[0])
    distances = {}
    for (start, name), (end, _) in itertools.pairwise([*changes, (now, "")]):
        if release := named_release(git(repository, "show", f"{name}:Dockerfile").decode(errors="replace")):
            distances[max(start - now, now - end)] = release
    return distances[min(distances)] if distances else None
