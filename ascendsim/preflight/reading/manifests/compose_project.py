"""This module makes one project of compose files, in Compose's order: variables, `include`, `extends`, the merge."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ascendsim.preflight.reading import env_files
from ascendsim.preflight.reading.manifests import schemas
from ascendsim.preflight.reading.manifests.values import Value, read_documents
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import HERE
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import plain

_MOST_FILES = 200
_MOST_EXTENSIONS = 40
_REPLACED = ("command", "entrypoint", "test")  # A later file replaces these lists, and adds to all others.
_AS_MAPPING = ("environment", "depends_on", "networks")
_SECTIONS = ("services", "volumes", "networks", "secrets", "configs", "models")


class ProjectLoader:
    """This class reads compose files, fills in their variables, and merges them into one project."""

    def __init__(self, reading: Reading, caller: Command | None) -> None:
        self._reading = reading
        self._caller = caller
        self._place = caller.place if caller else HERE
        self._files = 0

    def variables(self, outer: Mapping[str, str], names: Sequence[str], folder: Path, where: str) -> dict[str, str]:
        """Return the variables that fill a project in. They are those of `outer`, and of the named files or `.env`."""
        files = [env_files.required_file(name, folder, where, self._caller, self._reading) for name in names]
        own: dict[str, str] = {}
        if not files:
            files = [self._reading.read(".env", folder, self._place)]
        for file in filter(None, files):
            own |= env_files.read_for_compose(file, {**own, **outer}, self._reading.unknowns)
        return {**own, **outer}

    def load(self, documents: Sequence[Value], variables: Mapping[str, str], folder: Path) -> Value:
        """Return the valid project that the documents give. Its relative paths start in `folder`."""
        project = replace(documents[0], data={})
        for document in documents:
            own = self._filled(document, variables, folder)
            for each in own["include"].each():
                project = merged(project, self._included(each, variables, folder))
            services = {name: self._extended(own, name, variables) for name, _ in own["services"].items()}
            if services:
                own = replace(own, data=own.data | {"services": replace(own["services"], data=services)})
            project = merged(project, own)
        project = _without_resets(project)
        schemas.check_compose(project)
        return project

    def _filled(self, value: Value, variables: Mapping[str, str], folder: Path) -> Value:
        """Return the value with its variables filled in, at any depth. Refuse a key that is given twice."""
        if value.repeats:
            raise value.error(f"'{value.key}' is given twice, first on line {value.repeats}", "Keep one of them.")
        data = value.data
        if isinstance(data, dict):
            data = {key: self._filled(each, variables, folder) for key, each in data.items()}
        elif isinstance(data, list):
            data = [self._filled(each, variables, folder) for each in data]
        elif data:
            data = env_files.interpolated(data, variables, value.where, self._reading.unknowns)
        return replace(value, data=data, folder=folder)

    def _read(self, path: Value) -> tuple[list[Value], Path]:
        """Return the documents of a file that another one names, and its folder."""
        self._files += 1
        if self._files > _MOST_FILES:
            raise path.error(f"it leads to over {_MOST_FILES} files", "Make sure that no file includes itself.")
        file: Script | None = self._reading.read(plain(path.text), path.folder, self._place)
        documents = read_documents(file) if file else []
        if not documents:
            name = self._reading.unknowns.spelt(path.text)
            raise path.error(f"the compose file {name} is not here, or is empty", "Put it there, or correct the path.")
        return documents, Path(os.path.normpath(path.folder / plain(path.text))).parent

    def _included(self, entry: Value, variables: Mapping[str, str], folder: Path) -> Value:
        """Load one entry of `include`, and return the sections that it adds to the project."""
        paths = entry["path"].one_or_each() if entry.is_mapping else [entry]
        files = [self._read(path) for path in paths]
        if not files:
            raise entry.error("this include has no path", "Add it.")
        _, own_folder = files[0]
        names = []
        if entry.is_mapping:
            if entry["project_directory"]:
                own_folder = folder / entry["project_directory"].text
            names = [str(folder / each.text) for each in entry["env_file"].one_or_each()]
        own = self.variables(variables, names, own_folder, entry.where)
        project = self.load([each for documents, _ in files for each in documents], own, own_folder)
        return replace(project, data={key: each for key, each in project.items() if key in _SECTIONS})

    def _extended(self, root: Value, name: str, variables: Mapping[str, str], depth: int = 0) -> Value:
        """Return a service, merged with the service that it `extends`."""
        service = root["services"][name]
        if not service.is_mapping or not (extends := service["extends"]):
            return service
        if depth > _MOST_EXTENSIONS:
            raise extends.error("this service extends itself", "Break the circle.")
        base = extends["service"].text if extends.is_mapping else extends.text
        if extends.is_mapping and extends["file"]:
            documents, folder = self._read(extends["file"])
            root = self._filled(documents[0], variables, folder)
        if not root["services"][base]:
            raise extends.error(f"there is no service '{base}' to extend", "Correct its name, or its file.")
        own = replace(service, data={key: each for key, each in service.items() if key != "extends"})
        result = merged(self._extended(root, base, variables, depth + 1), own)
        return replace(service, data=result.data)


def merged(base: Value, later: Value) -> Value:
    """Merge two values, as "Merge and override" in compose-spec says."""
    if later.tag in ("!reset", "!override") or not base or base.tag == "!reset":
        return later
    if not later:
        return base
    if later.key in _AS_MAPPING:
        base, later = as_mapping(base), as_mapping(later)
    if later.key == "environment":  # A variable without a value replaces one that has a value.
        return replace(base, data=base.data | later.data)
    if later.key == "env_file":
        return replace(base, data=base.one_or_each() + later.one_or_each())
    if base.is_mapping and later.is_mapping:
        return replace(base, data=base.data | {key: merged(base[key], each) for key, each in later.items()})
    if isinstance(base.data, list) and isinstance(later.data, list) and later.key not in _REPLACED:
        return replace(base, data=base.data + later.data)
    return later


def as_mapping(value: Value) -> Value:
    """Return the long form of a list of names, or of NAME=VALUE."""
    if not isinstance(value.data, list):
        return replace(value, data=dict(value.items()))
    entries = {}
    for each in value.data:
        name, equals, text = each.text.partition("=")
        if value.key == "depends_on":
            entries[name] = replace(each, data={"condition": replace(each, data="service_started")})
        else:
            entries[name] = replace(each, data=text if equals else None, tag="")
    return replace(value, data=entries)


def _without_resets(value: Value) -> Value:
    """Return the value without the parts that have the tag `!reset`."""
    if value.is_mapping:
        return replace(value, data={key: _without_resets(each) for key, each in value.items() if each.tag != "!reset"})
    if isinstance(value.data, list):
        return replace(value, data=[_without_resets(each) for each in value.data if each.tag != "!reset"])
    return value


def project_name(text: str) -> str:
    """Return the text as Compose spells a project's name."""
    return re.sub(r"[^a-z0-9_-]", "", text.lower()).lstrip("_-") or "default"
