"""This module unpacks a wheel or a source archive without its binaries. Nothing in it is built or run."""

import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from ascendsim.errors import TargetError

_TEXT = {".py", ".json", ".jinja", ".yaml", ".yml", ".txt", ".toml"}
_PROJECT_FILES = {"PKG-INFO", "setup.py", "pyproject.toml", "requirements.txt", "requirements/common.txt"}
_NATIVE_SOURCES = re.compile(r"Dockerfile[.\w]*|csrc/torch_binding\w*\.cpp|csrc/(?!third_party).*\.h")


def unpack(archive: Path, package: str, folder: Path) -> None:
    """Unpack the package and the files that describe it, so that `folder` looks like a small checkout."""
    _extract(archive, package, folder, lambda name: _wanted(name, package))
    if not (folder / package / "__init__.py").is_file():
        raise TargetError(f"the download holds no package {package}", "Check your pip settings' index.")


def unpack_native_sources(archive: Path, folder: Path) -> None:
    _extract(archive, "vllm_ascend", folder, lambda name: bool(_NATIVE_SOURCES.fullmatch(str(name))))


def unpack_examples(archive: Path, folder: Path) -> None:
    _extract(archive, "vllm_ascend", folder, lambda name: name.parts[0] == "examples" and name.suffix == ".py")


def _extract(archive: Path, package: str, folder: Path, wanted: Callable[[PurePosixPath], bool]) -> None:
    try:
        for name, content in _wheel(archive) if archive.suffix == ".whl" else _source(archive):
            if name.parts and not name.is_absolute() and ".." not in name.parts and wanted(name):
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as out:
                    shutil.copyfileobj(content, out)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise TargetError(f"the download of {package} is damaged: {error}", "Try again.") from error


def _wanted(name: PurePosixPath, package: str) -> bool:
    if name.parts[0] == package:
        return name.suffix in _TEXT and "_cann_ops_custom" not in name.parts
    if name.parts[0].endswith((".dist-info", ".egg-info")):
        return name.name in ("METADATA", "PKG-INFO", "entry_points.txt", "requires.txt")
    return str(name) in _PROJECT_FILES


def _wheel(archive: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with zipfile.ZipFile(archive) as wheel:
        for member in wheel.infolist():
            if not member.is_dir():
                with wheel.open(member) as content:
                    yield PurePosixPath(member.filename), content


def _source(archive: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with tarfile.open(archive, "r|*") as source:
        for member in source:
            if member.isfile() and (content := source.extractfile(member)):
                yield PurePosixPath(*PurePosixPath(member.name).parts[1:]), content
