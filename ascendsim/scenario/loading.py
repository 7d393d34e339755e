"""Loads a scenario from a file or by its bundled name, and words what is wrong with one."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ascendsim.errors import ScenarioError, suggest
from ascendsim.scenario import flags, schema
from ascendsim.scenario.document import Document, KeyPath, Source, parse, read_document
from ascendsim.scenario.faults import AnyFault
from ascendsim.scenario.recipes import Option, Recipe
from ascendsim.scenario.references import check_references
from ascendsim.scenario.schema import Scenario, source_of

_PACKAGE = Path(__file__).parent.parent
_FAULTS: dict[str, type[BaseModel]] = {
    kind: fault for fault in get_args(AnyFault) for kind in get_args(fault.model_fields["kind"].annotation)
}
_SECTIONS: dict[object, type[BaseModel]] = {
    "instances": schema.Instance,
    "workload": schema.Workload,
    "budget": schema.Budget,
    "mocks": schema.Mocks,
    "recipes": Recipe,
}


def bundled() -> dict[str, Path]:
    shipped = _PACKAGE / "data" / "scenarios"
    folder = shipped if shipped.is_dir() else _PACKAGE.parent / "scenarios"  # an editable install has no copy
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def load(path_or_name: str | os.PathLike[str], *, overrides: Sequence[str] = ()) -> Scenario:
    """Read a scenario file, or a bundled scenario. Each override is `dotted.key=value`, as for `--set`."""
    name = os.fspath(path_or_name)
    file = Path(name) if os.path.isfile(name) else bundled().get(name, Path(name))
    if not os.path.exists(file):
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
        # A misspelt key also shows as a missing one, and the misspelling is the more useful of the two.
        raise _explain(min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden"), document) from None
    changed = source.overridden | {override.partition("=")[0] for override in overrides}
    folder = source.folder / os.path.expanduser(scenario.folder or "")
    scenario._source = replace(source, folder=folder, arguments=tuple(arguments), overridden=changed)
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
            raise source_of(scenario).error(path, *_word(error, path, schema.Workload)) from None


def _override(document: Document, override: str) -> None:
    place = f"--set {override}"
    dotted, equals, text = override.partition("=")
    if not equals or not all(dotted.split(".")):
        raise ScenarioError("this is not dotted.key=value", "For example: --set workload.requests=20", place)
    path: KeyPath = ()
    holder, keys = document.data, dotted.split(".")
    for depth, word in enumerate(keys):
        key: str | int = word
        if isinstance(holder, list):
            if not word.isdecimal() or int(word) >= len(holder):
                raise ScenarioError(f"{_dotted(path)} has no item {word}", "Items count from 0.", place)
            key = int(word)
        elif not isinstance(holder, dict):
            raise ScenarioError(f"{_dotted(path)} has no keys", "Set it as a whole.", place)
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
                raise ScenarioError(f"{_dotted(path)}: {error}", "", document.where(path)) from None
        holder = holder[key]


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _explain(error: ErrorDetails, document: Document) -> ScenarioError:
    path: KeyPath = tuple(part for part in error["loc"] if part != "[key]")
    section = _SECTIONS.get(path[0], Scenario) if len(path) > 1 else Scenario
    if path[:1] == ("faults",) and len(path) > 2:  # pydantic puts the fault's kind into the path
        section, path = _FAULTS[str(path[2])], (*path[:2], *path[3:])
    if path[:2] == ("workload", "arrivals") and len(path) > 3:
        section = schema.Arrival
    if section is Recipe and "switches" in path[:-1]:
        section = Option
    problem, remedy = _word(error, path, section)
    return ScenarioError(problem, remedy, document.where(path))


def _word(error: ErrorDetails, path: KeyPath, section: type[BaseModel]) -> tuple[str, str]:
    given: Any = error["input"]
    context, kind = error.get("ctx", {}), error["type"]
    inside = f" in {_dotted(path[:-1])}" if len(path) > 1 else ""
    if kind == "extra_forbidden":
        remedy = suggest(str(path[-1]), section.model_fields)
        if section is schema.Instance and remedy.startswith("Use"):
            remedy += " Flags of `vllm serve` go under 'args'."
        return f"unknown key '{path[-1]}'{inside}", remedy
    if kind == "missing":
        return f"'{path[-1]}' is missing{inside}", "Add it."
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        return f"{_dotted(path)} is no known kind of fault", suggest(context.get("tag", ""), _FAULTS)
    shown = json.dumps(given, ensure_ascii=False, default=str)
    problem = f"{_dotted(path)} cannot be {shown if len(shown) <= 60 else shown[:57] + '...'}"
    if kind == "literal_error":
        return problem, suggest(str(given), re.findall(r"[\w-]+", context["expected"].replace(" or ", " ")))
    if kind == "string_pattern_mismatch":
        return problem, "Write it as module:Class." if path[0] == "mocks" else "A variable's name cannot hold '='."
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        return problem, "It should be a mapping of keys to values."
    reason = str(context["error"]) if kind == "value_error" else error["msg"].replace("Input should", "It should")
    return problem, f"{reason[0].upper()}{reason[1:]}."
