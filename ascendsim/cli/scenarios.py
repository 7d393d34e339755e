"""This module has the commands `ascendsim scenarios` and `ascendsim schema`."""

import json
from typing import Annotated

import typer

from ascendsim.errors import ScenarioError, suggest
from ascendsim.report.output.terminal import columns


def scenarios(
    name: Annotated[str | None, typer.Argument(help="Print this one, to start your own from.")] = None,
) -> None:
    """List the bundled scenarios, or print one."""
    from ascendsim.scenario.loading import bundled, load

    files = bundled()
    if name is None:
        print("\n".join(columns([(name, load(file).description) for name, file in files.items()])))
    elif name in files:
        print(files[name].read_text(), end="")
    else:
        raise ScenarioError("no such bundled scenario", suggest(name, files), name)


def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from ascendsim.scenario.schema import Scenario

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | Scenario.model_json_schema(), indent=2))
