"""The cache of Hugging Face's hub fills when it is read. So every library finds a model by its name, as if offline."""

import os
import re
import sys
from typing import Any

import transformers
from vllm import envs

from ascendsim.guest.eventloop import loop, shared_files
from ascendsim.guest.instrument import import_hooks
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.program import bare_models, made_up
from ascendsim.guest.shims.fake_modules import publish
from ascendsim.protocol import services
from ascendsim.protocol.messages import SCRATCH
from ascendsim.protocol.programs import HUB_CACHE

_CACHE = f"{SCRATCH}/{HUB_CACHE}"
_REPOSITORY = re.compile(rf"/{re.escape(HUB_CACHE)}/(model|dataset)s--([^/]+)")
_lacking: dict[str, str | None] = {}  # For each model that was asked for, this says what we lack of it.


def name_in(path: Any) -> str | None:
    """Return the name of the model that has this path in the cache."""
    found = _REPOSITORY.search(os.fsdecode(path))
    return found[2].replace("--", "/") if found else None


def _fill(path: Any) -> None:
    if isinstance(path, int) or not loop.current() or not (name := name_in(path)):
        return
    if "/datasets--" in os.fsdecode(path):
        _lacking[name] = f"the data set {name}"
    if name not in _lacking:
        _lacking[name] = loop.call(services.Programs.download, name)
    if what := _lacking[name]:
        made_up.note("lacked", what)


def snapshot_download(model_id: str = "", *args: Any, repo_id: str = "", **options: Any) -> str:
    """Stand in for the downloads of both hubs. A program's own cache folder gets nothing that we have made up."""
    name = model_id or repo_id
    if os.path.isdir(name):
        return name
    kind = options.get("repo_type") or "model"
    folder = f"{_CACHE}/{kind}s--{name.replace('/', '--')}/snapshots/{'0' * 40}"
    _fill(folder)
    return folder


def _without_weights(module: Any) -> None:
    load = module.PreTrainedModel.from_pretrained.__func__

    def from_pretrained(cls: type, name: Any, *args: Any, **kwargs: Any) -> Any:
        if name_in(name) or not os.path.isdir(name):
            lacking = f"the weights of {name_in(name) or name}, which are never downloaded"
            return bare_models.build(cls, name, lacking, kwargs)
        return pass_on(load, cls, name, *args, **kwargs)

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def _from_config(module: Any) -> None:
    def from_config(build: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return build(*args, **kwargs)
        except ValueError:
            made_up.note("lacked", "a model's own code, which is never downloaded")
            raise

    for kind in module._BaseAutoModelClass.__subclasses__():  # Each has a copy of the method.
        patch(kind, "from_config", from_config)


def install() -> None:
    shared_files.watchers.append(_fill)
    envs.environment_variables["VLLM_USE_MODELSCOPE"] = lambda: False
    import_hooks.after("huggingface_hub", lambda module: vars(module).update(snapshot_download=snapshot_download))
    import_hooks.after("transformers.modeling_utils", _without_weights)
    import_hooks.after("transformers.models.auto.modeling_auto", _from_config)
    names = {"snapshot_download": snapshot_download, "__version__": "1.37.0"}
    publish({"modelscope": names, "modelscope.hub": {}, "modelscope.hub.snapshot_download": names})
    import_hooks.after("modelscope", lambda module: vars(module).update(__getattr__=_of_transformers))


def _of_transformers(name: str) -> Any:
    """ModelScope offers the `Auto` classes of transformers as its own."""
    if not name.startswith("Auto"):
        raise AttributeError(name, name=name, obj=sys.modules["modelscope"])
    return getattr(transformers, name)
