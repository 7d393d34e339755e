"""This module turns pydantic's errors into a problem and a remedy."""

import json
import re
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ascendsim.errors import suggest
from ascendsim.scenario import schema
from ascendsim.scenario.document import KeyPath
from ascendsim.scenario.faults import AnyFault

FAULTS: dict[str, type[BaseModel]] = {
    kind: fault for fault in get_args(AnyFault) for kind in get_args(fault.model_fields["kind"].annotation)
}


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def first_error(invalid: ValidationError) -> ErrorDetails:
    """Pick the error to report. A misspelt key also shows as a missing one, and the misspelling is more useful."""
    return min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")


def problem_and_remedy(error: ErrorDetails, path: KeyPath, section: type[BaseModel]) -> tuple[str, str]:
    given: Any = error["input"]
    context = error.get("ctx", {})
    kind = error["type"]
    inside = f" in {dotted(path[:-1])}" if len(path) > 1 else ""
    if kind == "extra_forbidden":
        remedy = suggest(str(path[-1]), section.model_fields)
        if section is schema.Instance and remedy.startswith("Use"):
            remedy += " Flags of `vllm serve` go under 'args'."
        return f"unknown key '{path[-1]}'{inside}", remedy
    if kind == "missing":
        return f"'{path[-1]}' is missing{inside}", "Add it."
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        return f"{dotted(path)} is no known kind of fault", suggest(context.get("tag", ""), FAULTS)
    shown = json.dumps(given, ensure_ascii=False, default=str)
    if len(shown) > 60:
        shown = shown[:57] + "..."
    problem = f"{dotted(path)} cannot be {shown}"
    if kind == "literal_error":
        return problem, suggest(str(given), re.findall(r"[\w-]+", context["expected"].replace(" or ", " ")))
    if kind == "string_pattern_mismatch":
        return problem, "Write it as module:Class." if path[0] == "mocks" else "A variable's name cannot hold '='."
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        return problem, "It should be a mapping of keys to values."
    reason = str(context["error"]) if kind == "value_error" else error["msg"].replace("Input should", "It should")
    return problem, f"{reason[0].upper()}{reason[1:]}."
