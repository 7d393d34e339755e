"""This module holds a manifest against its owner's JSON schema.

The schemas come with the packages check-jsonschema and kubernetes-validate. Those are slow to import, so each function
imports what it needs. A value may be a secret, so no error quotes one.
"""

import difflib
import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.manifests.values import Value
from ascendsim.preflight.reading.shell.unknowns import MARKS

Schema = Mapping[str, Any]

_CLOSED = ("additionalProperties", "unevaluatedProperties")
_KINDS = {
    "string": "a text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "a mapping of keys",
    "array": "a list",
}


def check_compose(project: Value) -> None:
    from check_jsonschema.builtin_schemas import get_builtin_schema

    schema = get_builtin_schema("vendor.compose-spec")
    # Compose drops an item that repeats, before it validates.
    if error := _first_error(project, project.typed(), schema, "Compose", ignored=("uniqueItems",)):
        raise error


def check_kubernetes(value: Value, definition: str, ignored: Sequence[str] = ()) -> None:
    """Refuse a value that neither the newest nor the oldest Kubernetes takes, as `kubectl apply` validates it."""
    data = _without_nulls(value.typed(old_booleans=True))
    errors = []
    for definitions in _kubernetes_versions():
        if definition in definitions:
            schema = {"$ref": f"#/$defs/{definition}", "$defs": definitions}
            if not (error := _first_error(value, data, schema, "Kubernetes", ignored)):
                return
            errors.append(error)
    raise errors[0]


@functools.cache
def kubernetes_kinds() -> dict[tuple[str, str], str]:
    """Return the name of the definition for each `apiVersion` and `kind` that Kubernetes itself has."""
    return {
        (f"{each['group']}/{each['version']}".lstrip("/"), each["kind"]): name
        for definitions in _kubernetes_versions()
        for name, schema in definitions.items()
        for each in schema.get("x-kubernetes-group-version-kind", ())
    }


@functools.cache
def _kubernetes_versions() -> list[dict[str, Schema]]:
    from kubernetes_validate.utils import all_versions

    versions, folder = all_versions(), resources.files("kubernetes_validate") / "kubernetes-json-schema"
    files = [folder / f"v{version}-local-strict" / "_definitions.json" for version in (versions[-1], versions[0])]
    return [json.loads(file.read_bytes())["$defs"] for file in files]


def _without_nulls(data: Any) -> Any:
    """Leave out the keys that have no value, as the API server does."""
    if isinstance(data, dict):
        return {key: _without_nulls(each) for key, each in data.items() if each is not None}
    return [_without_nulls(each) for each in data] if isinstance(data, list) else data


def _first_error(root: Value, data: Any, schema: Schema, owner: str, ignored: Sequence[str]) -> ScenarioError | None:
    from jsonschema.validators import validator_for

    found = []
    for error in validator_for(schema)(schema).iter_errors(data):
        for cause in _causes(error):
            is_unknown = isinstance(cause.instance, str) and MARKS.search(cause.instance)
            if cause.validator not in ignored and not is_unknown:
                found.append(cause)
    # A misspelt key explains a key that is missing, so it comes first.
    for error in sorted(found, key=lambda each: each.validator not in _CLOSED):
        if explained := _explained(error, root, schema, owner):
            return explained
    return None


def _causes(error: Any) -> Iterator[Any]:
    """Of the alternatives of a `oneOf`, take those that are meant for a value of this kind."""
    wrong_kind = {each.relative_schema_path[0] for each in error.context if each.validator == "type" and not each.path}
    meant = [each for each in error.context if each.relative_schema_path[0] not in wrong_kind]
    if not meant:
        yield error
    for each in meant:
        yield from _causes(each)


def _explained(error: Any, root: Value, schema: Schema, owner: str) -> ScenarioError | None:
    value, name = root, ""
    for step in error.absolute_path:
        value = value.data[step]
        name += f"[{step}]" if isinstance(step, int) else f".{step}"
    name = name.lstrip(".") or f"this {root.key}"
    if error.validator in _CLOSED:
        return _unknown_key(value, error, schema, owner)
    if error.validator == "required":
        missing = next(key for key in error.validator_value if key not in error.instance)
        return value.error(f"{owner} needs `{missing}` in {name}", "Add it, or check its indentation.")
    if error.validator == "enum":
        choices = ", ".join(map(str, error.validator_value))
        return value.error(f"{owner} does not take this value for {name}", f"Use one of: {choices}.")
    kinds = [each.validator_value for each in (error, *error.context) if each.validator == "type"]
    wanted = [_KINDS[kind] for kind in _KINDS if any(kind == each or kind in each for each in kinds)]
    if not wanted:
        rule = f"{error.validator} {error.validator_value}" if not error.context else "the forms that it allows"
        return value.error(f"{owner} does not take this value for {name}", f"Make it agree with {rule}.")
    needs_quotes = _KINDS["string"] in wanted and isinstance(value.data, str)
    remedy = "Put it in quotes." if needs_quotes else "Check its indentation, dashes and quotes."
    return value.error(f"for {owner}, {name} has to be {' or '.join(wanted)}", remedy)


def _unknown_key(value: Value, error: Any, schema: Schema, owner: str) -> ScenarioError | None:
    """Name the key that the schema lacks. There is none if the error only follows from one further inside."""
    parts = list(_parts(error.schema, schema))
    known = [key for part in parts for key in part.get("properties", ())]
    patterns = [pattern for part in parts for pattern in part.get("patternProperties", ())]
    for key in error.instance:
        if key not in known and not any(re.search(pattern, key) for pattern in patterns):
            nearest = difflib.get_close_matches(key, known, n=1)
            remedy = f"Did you mean '{nearest[0]}'?" if nearest else "Remove it, or check its indentation."
            shown = re.split(r"[=: ]", key)[0]  # A value may have slipped into the key.
            return value[key].error(f"{owner} knows no key '{shown}' in this {value.key}", remedy)
    return None


def _parts(part: Schema, schema: Schema) -> Iterator[Schema]:
    """Yield a part of the schema, and the parts that it builds on."""
    yield part
    for each in part.get("allOf", ()):
        yield from _parts(each, schema)
    if reference := part.get("$ref"):
        section, name = reference.split("/")[-2:]
        yield from _parts(schema[section][name], schema)
