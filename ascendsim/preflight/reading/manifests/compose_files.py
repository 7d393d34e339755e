"""This module decides which compose files make one project."""

import os
from collections.abc import Sequence
from pathlib import Path

from ascendsim.preflight.reading.manifests.objects import is_object
from ascendsim.preflight.reading.manifests.values import Value, is_manifest, read_documents
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import HERE, Place
from ascendsim.preflight.reading.shell.state import Reading

# Compose takes the first name of each list that exists (compose-go, cli/options.go).
USUAL_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = tuple(f"{stem}.override.{end}" for stem in ("compose", "docker-compose") for end in ("yml", "yaml"))


def is_compose(documents: Sequence[Value]) -> bool:
    if not documents:
        return False
    first = documents[0]
    if not first or not first.is_mapping or is_object(first):
        return False
    return "services" in first.data or "include" in first.data


def usual_files(folder: Path, place: Place, reading: Reading) -> list[Path]:
    """Return the files that Compose loads without -f. It also looks in the folders above."""
    for each in (folder, *folder.parents):
        if name := _first_of(USUAL_FILES, each, place, reading):
            override = _first_of(_OVERRIDES, each, place, reading)
            return [each / found for found in (name, override) if found]
    return []


def _first_of(names: Sequence[str], folder: Path, place: Place, reading: Reading) -> str:
    """Return the first of these files that the folder has, or an empty string."""
    return next((name for name in names if reading.read(str(folder / name), folder, place)), "")


def named_project(documents: Sequence[Value], reading: Reading) -> list[Value]:
    """Return the documents of a file that the user names, with those of the files that override it.

    The list is empty for a file that overrides another, or that a script has already read.
    """
    own = documents[0].script
    if os.path.abspath(own.name) in reading.included:
        return []
    unread = [each for each in reading.scripts.values() if os.path.abspath(each.name) not in reading.included]
    named = {each: read_documents(each) for each in unread if is_manifest(each) and each != own}
    named[own] = list(documents)
    files = [each for each in unread if is_compose(named.get(each, ()))]
    bases = {each: _base_of(each, files, named) for each in files}
    if bases.get(own):
        return []
    overrides = [each for each in files if bases[each] == own]
    path = Path(own.name)
    if not overrides and path.name in USUAL_FILES and (name := _first_of(_OVERRIDES, path.parent, HERE, reading)):
        beside = reading.read(name, path.parent, HERE)
        overrides = [beside] if beside else []
    for each in overrides:
        reading.notes[f"{each.name} was merged into {own.name}, as Compose does."] = None
    merged = list(documents)
    for each in overrides:
        merged += read_documents(each)
    return merged


def _base_of(file: Script, files: Sequence[Script], named: dict[Script, list[Value]]) -> Script | None:
    """Return the file that this one overrides. Files that each stand alone may be for different machines."""
    whole = [each for each in files if each != file and _stands_alone(each, named[each])]
    for each in whole:
        is_variant = file.name.startswith(f"{os.path.splitext(each.name)[0]}.")  # as compose.prod.yaml is
        if is_variant and _services(named[file]).keys() & _services(named[each]).keys():
            return each
    if _stands_alone(file, named[file]):
        return None
    earlier = [each for each in whole if files.index(each) < files.index(file)]
    if not whole:
        return None
    base = earlier[-1] if earlier else whole[0]
    return _base_of(base, whole, named) or base


def _services(documents: Sequence[Value]) -> dict[str, Value]:
    return dict(documents[0]["services"].items())


def _stands_alone(file: Script, documents: Sequence[Value]) -> bool:
    """Return whether Compose can start the file without another one."""
    if "override" in os.path.basename(file.name):
        return False
    services = _services(documents).values()
    return all(service["image"] or service["build"] or service["extends"] for service in services)
