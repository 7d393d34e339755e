"""This module loads a scenario from a file or by its bundled name."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ascendsim.errors import ScenarioError, suggest
from ascendsim.files.package import PACKAGE
from ascendsim.files.sniffing import has_instances
from ascendsim.files.watched import note_input
from ascendsim.scenario import flags, schema
from ascendsim.scenario.document import MAX_BYTES, Document, KeyPath, Source, parse, read_document
from ascendsim.scenario.explanations import FAULTS, dotted, first_error, problem_and_remedy
from ascendsim.scenario.limits import check_sizes
from ascendsim.scenario.recipes import AddressKey, Option, Recipe
from ascendsim.scenario.references import check_references
from ascendsim.scenario.schema import Scenario, source_of

_SECTIONS: dict[object, type[BaseModel]] = {
    "instances": schema.Instance,
    "workload": schema.Workload,
    "budget": schema.Budget,
    "slo": schema.SLO,
    "mocks": schema.Mocks,
    "recipes": Recipe,
}


def bundled() -> dict[str, Path]:
    shipped = PACKAGE / "data" / "scenarios"
    folder = shipped if shipped.is_dir() else PACKAGE.parent / "scenarios"  # an editable install has no copy
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def names_a_scenario(path: Path) -> bool:
    """Return whether a path is meant as a scenario, and not as a launch script or a manifest."""
    if not path.is_file():
        return str(path) != "-" and path.suffix in ("", ".yaml", ".yml")
    with path.open("rb") as stream:
        start = stream.read(MAX_BYTES)
    return has_instances(start) or (start.lstrip().startswith(b"{") and b'"instances"' in start)


def load(path_or_name: str | os.PathLike[str], *, overrides: Sequence[str] = ()) -> Scenario:
    """Read a scenario file, or a bundled scenario. Each override is `dotted.key=value`, as for `--set`."""
    name = os.fspath(path_or_name)
    file = Path(name) if os.path.isfile(name) else bundled().get(name, Path(name))
    if not os.path.exists(file):
        note_input(file)
        remedy = "Check the path." if os.sep in name or "." in name else suggest(name, bundled())
        raise ScenarioError("no such file or bundled scenario", remedy, name)
    document = read_document(file)
    if not isinstance(document.data, dict):
        raise ScenarioError("a scenario is a mapping of keys", "Start with 'instances:'.", document.where(()))
    return from_document(Source(document, file.absolute().parent, (name,)), overrides)


def overridden(scenario: Scenario, overrides: Sequence[str]) -> Scenario:
    source = source_of(scenario)
    data = scenario.model_dump(exclude_unset=True) if source.document.data is None else source.document.data
    data = data | {"folder": None}  # the source has it already
    document = Document(source.document.name, json.loads(json.dumps(data)), dict(source.document.places))
    return from_document(replace(source, document=document), overrides)


def load_recipes(file: Path) -> dict[str, Recipe]:
    document = read_document(file, ("recipes",))
    document.data = {"instances": {"any": {}}, "recipes": document.data}
    return from_document(Source(document), ()).recipes


def from_document(source: Source, overrides: Sequence[str]) -> Scenario:
    document, arguments = source.document, list(source.arguments)
    for override in overrides:
        _override(document, override)
        arguments += ["--set", override] if source.arguments else []
    version = document.data.get("version")
    if isinstance(version, int) and version > 1:
        problem = f"this is scenario format {version}, and this ascendsim reads format 1"
        raise ScenarioError(problem, "Upgrade ascendsim.", document.where(("version",)))
    try:
        scenario = Scenario.model_validate(document.data)
    except ValidationError as invalid:
        raise _explain(first_error(invalid), document) from None
    changed = source.overridden | {override.partition("=")[0] for override in overrides}
    folder = source.folder / os.path.expanduser(scenario.folder or "")
    scenario._source = replace(source, folder=folder, arguments=tuple(arguments), overridden=changed)
    check_sizes(scenario)
    check_references(scenario)
    _check_recipes(scenario)
    return scenario


def _check_recipes(scenario: Scenario) -> None:
    for name, recipe in scenario.recipes.items():
        try:
            schema.Workload.model_validate(recipe.workload)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            path = ("recipes", name, "workload", *error["loc"])
            raise source_of(scenario).error(path, *problem_and_remedy(error, path, schema.Workload)) from None


def _override(document: Document, override: str) -> None:
    place = f"--set {override}"
    name, equals, text = override.partition("=")
    if not equals or not all(name.split(".")):
        raise ScenarioError("this is not dotted.key=value", "For example: --set workload.requests=20", place)
    path: KeyPath = ()
    holder, keys = document.data, name.split(".")
    for depth, word in enumerate(keys):
        key: str | int = word
        if isinstance(holder, list):
            if not word.isdecimal() or int(word) >= len(holder):
                raise ScenarioError(f"{dotted(path)} has no item {word}", "Items count from 0.", place)
            key = int(word)
        elif not isinstance(holder, dict):
            raise ScenarioError(f"{dotted(path)} has no keys", "Set it as a whole.", place)
        elif path == ("instances",) and word not in holder and depth < len(keys) - 1:
            raise ScenarioError(f"there is no instance '{word}'", suggest(word, holder), place)
        elif path[:1] == ("instances",) and path[2:] == ("args",):
            key = word.replace("_", "-")
        path = (*path, key)
        if depth == len(keys) - 1:
            document.places = {known: at for known, at in document.places.items() if known[: len(path)] != path}
            holder[key] = parse(text, Document(place), path, numbered=False)
            document.places[path] = place
            return
        if isinstance(holder, dict) and holder.get(key) is None:
            holder[key], document.places[path] = {}, place
        if path[0] == "instances" and path[2:] == ("args",) and isinstance(holder[key], dict | str):
            try:
                holder[key] = flags.normalise(holder[key])
            except ValueError as error:
                raise ScenarioError(f"{dotted(path)}: {error}", "", document.where(path)) from None
        holder = holder[key]


def _explain(error: ErrorDetails, document: Document) -> ScenarioError:
    path: KeyPath = tuple(part for part in error["loc"] if part != "[key]")
    section = _SECTIONS.get(path[0], Scenario) if len(path) > 1 else Scenario
    if path[:1] == ("faults",) and len(path) > 2:  # pydantic puts the fault's kind into the path
        section, path = FAULTS[str(path[2])], (*path[:2], *path[3:])
    if path[:2] == ("workload", "arrivals") and len(path) > 3:
        section = schema.Arrival
    if path[:2] == ("workload", "sampling") and len(path) > 2:
        section = schema.Sampling
    if section is Recipe and "switches" in path[:-1]:
        section = Option
    if section is Recipe and path[2:3] == ("addresses",) and len(path) > 4:
        section = AddressKey
    problem, remedy = problem_and_remedy(error, path, section)
    return ScenarioError(problem, remedy, document.where(path))
