"""This module finds what stands in for the model that a script serves."""

import os
import re
from collections.abc import Sequence

from ascendsim.errors import ScenarioError
from ascendsim.preflight.servers import Served
from ascendsim.preflight.shell.state import Reading
from ascendsim.preflight.shell.unknowns import plain
from ascendsim.scenario.models import PRESETS

_QUANTISED = re.compile(r"w[48]a(4|8|16)")


def choose_model(servers: Sequence[Served], named: str | None, reading: Reading) -> str:
    chosen: dict[str, Served] = {}
    for served in servers:
        spelt, folder = reading.unknowns.spelt(served.model), served.server.command.folder / plain(served.model)
        if not named and plain(served.model) and os.path.isfile(folder / "config.json"):
            chosen[os.path.normpath(folder)] = served
            continue
        if not (model := named or preset_for(spelt) or preset_for(served.name)):
            remedy = f"Add --model with a folder that has its config.json, its hub id, or one of: {', '.join(PRESETS)}."
            raise ScenarioError(f"the model {spelt} is not here, and no preset has its name", remedy, served.where())
        chosen[model] = served
        reading.notes[f"{model} is used instead of the model {spelt}."] = None
        if _QUANTISED.search(spelt.lower()) and model in PRESETS and not {"quantization", "-q"} & served.args.keys():
            served.args["quantization"] = "ascend"
            reading.notes["The model's name says that it is quantised, so --quantization ascend was added."] = None
    if len(chosen) > 1:
        problem = f"the servers have different models: {' and '.join(chosen)}"
        raise ScenarioError(problem, "Check one deployment at a time, or add --model.", [*chosen.values()][1].where())
    return next(iter(chosen))


def preset_for(path: str) -> str | None:
    """Return the preset whose name or alias is in the path.

    A name does not count if it only starts another model's name.
    """
    text = path.lower().replace("_", "-")
    names = {alias: name for name, preset in PRESETS.items() for alias in (name, *preset.get("also", ()))}
    fitting = [
        alias for alias in names if re.search(rf"(?<![a-z\d]){re.escape(alias)}(?![\w.]|-a?\d+b|-\d\b|-distill)", text)
    ]
    return names[max(fitting, key=len)] if fitting else None
