"""This module finds what stands in for the model that a script serves."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.shell.unknowns import plain
from ascendsim.preflight.reading.spotting import without_credentials
from ascendsim.scenario import hubs
from ascendsim.scenario.presets import is_only_similar, preset_for, preset_named, quantisation_in

_REMEDY = (
    "Add --model with its hub id, a preset of docs/models.md, or a folder. The folder needs no weights: copy only "
    "config.json from the server, and quant_model_description.json if the model is quantised."
)
# A relative path looks like a hub id. Its first folder often has one of these words, and an owner's name seldom does.
_LIKE_A_FOLDER = re.compile(r"model|weight|data|ckpt|checkpoint|cache|path|output|local|home|work|^(mnt|tmp|hf)$", re.I)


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
        preset = preset_for(spelt)
        is_known = preset and not is_only_similar(spelt, preset)
        fetched = spelt if not (named or is_known) and _is_on_a_hub(spelt, served, folder) else None
        model = named or fetched or preset or preset_for(page) or preset_for(str(served.names))
        if not model:
            raise ScenarioError(f"the model {spelt} is not here, and no preset has its name", _REMEDY, served.where())
        if (suffix := quantisation_in(spelt)) and preset_named(model) and not quantisation_in(model):
            has_mx_kv = "mxfp" in str(served.args.get("kv-cache-dtype"))  # Only a model with MXFP weights has that.
            model += f"-{suffix}-mxfp" if has_mx_kv and "mxfp" not in suffix else f"-{suffix}"
        if preset_named(model) and quantisation_in(model) and not {"quantization", "-q"} & served.args.keys():
            served.args["quantization"] = "ascend"
            reading.notes["The model's name says that it is quantised, so --quantization ascend was added."] = None
        chosen[model] = served
        if not (named or fetched) and is_only_similar(spelt, model):
            similar = spelt[-200:]
        if model != spelt:
            reading.notes[f"{model} is used instead of the model {spelt}."] = None
    if len(chosen) > 1:
        problem = f"the servers have different models: {' and '.join(chosen)}"
        raise ScenarioError(problem, "Check one deployment at a time, or add --model.", [*chosen.values()][1].where())
    return next(iter(chosen)), similar


def _is_on_a_hub(name: str, served: Served, folder: Path) -> bool:
    """Return whether a hub has the model's config. It is asked only if the server itself would ask it."""
    is_offline = any(served.env.get(each, "0") != "0" for each in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))
    if is_offline or not hubs.is_hub_id(name, folder.parent.parent) or _LIKE_A_FOLDER.search(name.partition("/")[0]):
        return False
    try:
        return bool(hubs.fetch(name))
    except hubs.NotFetchedError:
        return False
