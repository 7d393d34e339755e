"""This module finds what stands in for the model that a script serves."""

import os
from collections.abc import Sequence
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.shell.unknowns import plain
from ascendsim.preflight.reading.spotting import without_credentials
from ascendsim.scenario.presets import is_only_similar, preset_for, preset_named, quantisation_in


def choose_model(servers: Sequence[Served], named: str | None, reading: Reading) -> tuple[str, str | None]:
    """Return the model to run, and the name of the real one if the two are only similar."""
    chosen: dict[str, Served] = {}
    similar = None
    for served in servers:
        spelt = without_credentials(reading.unknowns.spelt(served.model))
        folder = Path(served.place.locate(served.server.command.folder, plain(served.model)))
        if not named and plain(served.model) and os.path.isfile(folder / "config.json"):
            chosen[os.path.normpath(folder)] = served
            continue
        # A page of upstream's docs often has a placeholder for the path, and the model's name in its own.
        page = Path(served.server.origin).stem if served.server.origin.endswith(".md") else ""
        model = named or preset_for(spelt) or preset_for(page) or preset_for(str(served.names))
        if not model:
            remedy = "Add --model with a folder that has its config.json, its hub id, or a preset of docs/models.md."
            raise ScenarioError(f"the model {spelt} is not here, and no preset has its name", remedy, served.where())
        if (suffix := quantisation_in(spelt)) and preset_named(model) and not quantisation_in(model):
            has_mx_kv = "mxfp" in str(served.args.get("kv-cache-dtype"))  # Only a model with MXFP weights has that.
            model += f"-{suffix}-mxfp" if has_mx_kv and "mxfp" not in suffix else f"-{suffix}"
        if preset_named(model) and quantisation_in(model) and not {"quantization", "-q"} & served.args.keys():
            served.args["quantization"] = "ascend"
            reading.notes["The model's name says that it is quantised, so --quantization ascend was added."] = None
        chosen[model] = served
        if not named and is_only_similar(spelt, model):
            similar = spelt[-200:]
        if model != spelt:
            reading.notes[f"{model} is used instead of the model {spelt}."] = None
    if len(chosen) > 1:
        problem = f"the servers have different models: {' and '.join(chosen)}"
        raise ScenarioError(problem, "Check one deployment at a time, or add --model.", [*chosen.values()][1].where())
    return next(iter(chosen)), similar
