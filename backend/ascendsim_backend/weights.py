"""Servers load the scenario's own model folder, a model from the hub, or a preset with seeded random weights."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ascendsim.launch.setup import Setup
from ascendsim.scenario.presets import preset_named
from ascendsim.scenario.schema import source_of
from ascendsim.targets.cache import Cache
from ascendsim_backend.binding import Binding

_RECIPE = 1  # counts changes to jobs/random_weights.py
_FROM_THE_HUB = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
_CHAT_TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
)


@dataclass(frozen=True)
class Weights:
    """This names the model folder that the servers load, and says whether its weights are random."""

    folder: Path
    random: bool

    @property
    def has_tokenizer(self) -> bool:
        return any(self.folder.glob("tokenizer*"))


def find_weights(setup: Setup, binding: Binding) -> Weights:
    name, source = setup.scenario.model, source_of(setup.scenario)
    if preset_named(name):
        return Weights(_draw(setup, binding), random=True)
    path = source.path("model", name)
    if not path.exists():
        folder = _download(setup)
    elif path.is_dir():
        folder = path
    else:
        folder = path.parent
    if not any(folder.glob("*.safetensors")) and not any(folder.glob("*.bin")):
        remedy = "A real backend loads them. Name a whole model, or a preset, which gets random ones."
        raise source.error(("model",), f"'{name}' has no weights", remedy)
    return Weights(folder.resolve(), random=False)


def _draw(setup: Setup, binding: Binding) -> Path:
    files = setup.model.files | (
        {"chat_template.jinja": _CHAT_TEMPLATE} if "tokenizer.json" in setup.model.files else {}
    )

    def build(folder: Path, scratch: Path) -> None:
        setup.progress(f"Drawing random weights for {setup.scenario.model} (once)")
        (folder / "config.json").write_text(files["config.json"])
        binding.job("random_weights", folder)
        for name, content in files.items():  # as the preset has them, not as transformers would save them
            (folder / name).write_text(content)

    digest = hashlib.sha256(json.dumps([_RECIPE, files]).encode()).hexdigest()[:10]
    return Cache(progress=setup.progress).ensure("weights", f"{setup.scenario.model.lower()}-{digest}", build)


def _download(setup: Setup) -> Path:
    import huggingface_hub  # slow to import

    name = setup.scenario.model
    setup.progress(f"Fetching the weights of {name}")
    try:
        return Path(str(huggingface_hub.snapshot_download(name, allow_patterns=_FROM_THE_HUB)))
    except Exception as error:  # its errors share no base class
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        problem = f"the hub gave no weights for '{name}': {cause}"
        raise source_of(setup.scenario).error(("model",), problem, "Check the network, or name a folder.") from None
