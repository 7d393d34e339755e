"""A program names its models. This module finds each, and writes the files that the target then reads."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ascendsim.errors import AscendsimError
from ascendsim.launch.setup import Setup
from ascendsim.launch.text_tokenizer import with_text_tokenizer
from ascendsim.protocol.messages import MODEL_FOLDER
from ascendsim.scenario import hubs
from ascendsim.scenario.models import find_model
from ascendsim.scenario.presets import is_only_similar, preset_for, preset_named, quantisation_in
from ascendsim.scenario.schema import Instance

_REVISION = "0" * 40


class NoModelError(Exception):
    """We cannot stand in for a model. The text says why, as a gap does."""


def setup_for(name: str, args: Mapping[str, Any], base: Setup) -> Setup:
    """Return the setup of one instance, which has this model and these arguments."""
    model, similar = _choose(name)
    try:
        instances = {"": Instance.model_validate({"args": dict(args)})}
        scenario = base.scenario.model_copy(update={"model": model, "stands_in_for": similar, "instances": instances})
        found = with_text_tokenizer(find_model(scenario), base.target.runtime)
    except (AscendsimError, ValidationError) as error:
        raise NoModelError(f"the model {name} ({str(error).splitlines()[0]})") from None
    notes = [*found.notes, *found.guesses]
    if similar:
        notes.append(f"{model} is only similar in name to {similar}, whose config may differ.")
    return replace(base, scenario=scenario, model=found, notes=tuple(notes))


def doubt_about(setup: Setup) -> str | None:
    """Return what we lack of the model, if its config is not known to be the real one."""
    if setup.scenario.stands_in_for or setup.model.guesses:
        return f"the real config of {setup.scenario.stands_in_for or setup.scenario.model}"
    return None


def _choose(name: str) -> tuple[str, str | None]:
    """Return a folder, a preset or a hub id. If that is only similar to the model, also return the model's name."""
    if os.path.isfile(os.path.join(name, hubs.CONFIG)) or preset_named(name):
        return name, None
    preset, suffix = preset_for(name), quantisation_in(name)
    if preset and suffix:
        preset = f"{preset}-{suffix}"
    if preset and not is_only_similar(name, preset):
        return preset, None
    lack = "which is not here and has no preset"
    if hubs.is_hub_id(name, Path.cwd()):
        try:
            hubs.fetch(name)
        except hubs.NotFetchedError as error:
            lack = f"which has no preset, and which no hub has given ({error})"
        else:
            return name, None
    if preset:
        return preset, name
    raise NoModelError(f"the model {name}, {lack}")


def write_for_a_run(setup: Setup, name: str, folder: Path) -> Path:
    """Write the model's files into the run's folder. The path ends with the model's name, which some code reads."""
    content = hashlib.sha256(repr(setup.model.files).encode()).hexdigest()[:8]
    own = folder / MODEL_FOLDER / content / (os.path.basename(name.rstrip("/")) or "model")
    _write(setup.model.files, own)
    return own


def write_into_the_hubs_cache(files: Mapping[str, str], name: str, cache: Path) -> None:
    """Write the files as the hub's client would. Runs that go side by side share this cache."""
    cache.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=cache))
    _write({"main": _REVISION}, draft / "refs")
    _write(files, draft / "snapshots" / _REVISION)
    with contextlib.suppress(OSError):  # Another run has been quicker.
        draft.rename(cache / f"models--{name.replace('/', '--')}")
    shutil.rmtree(draft, ignore_errors=True)


def _write(files: Mapping[str, str], folder: Path) -> None:
    if folder.exists():
        return
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
