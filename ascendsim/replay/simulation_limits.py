"""A failure may come from what a simulation guesses, forces or lacks. This module makes such a finding a gap."""

import json
import os
import re
from collections.abc import Iterator

from ascendsim.checks.memory import DeviceFull
from ascendsim.checks.request_error import AllRejected
from ascendsim.checks.start import StartFailed
from ascendsim.findings import Finding, Gap, Raised
from ascendsim.launch.setup import Setup
from ascendsim.protocol import known_messages
from ascendsim.scenario.cluster import POOL_FILES
from ascendsim.scenario.kv_size import UTILIZATION, sizing_flag
from ascendsim.scenario.models import Model
from ascendsim.scenario.schema import Instance

_WITHOUT_MODEL = ("connector", "parallel-config")
_ON_WEIGHTS = ("kv-cache-memory", "weights")
_QUANTISATION_DOUBT = 0.15  # A guess of which layers are quantised may be off by this share of the weights.
_FORCED = {"tokenizer": "a server that needs its tokenizer", "weight-loader": "a server that needs its weights' files"}
_PATH = re.compile(r"[^\s\"',:=]*(?:/[^\s\"',:=]+|\.(?:json|ya?ml|conf|txt|pt|py|jinja))(?![^\s\"',:=])")


def without_our_doing(findings: list[Finding], setup: Setup) -> tuple[list[Finding], list[Gap]]:
    """Return the findings that hold on a real server too, and a gap for each of the others."""
    kept, gaps = [], []
    for each in findings:
        if what := next(_doubts(each, setup), None):
            gaps.append(Gap(f"{what}. The server ended with {each.message}", each.instance, each.where))
        else:
            kept.append(each)
    # The peers of an instance that has failed may wait for it in vain.
    return [each for each in kept if not (gaps and each.code in ("never-ready", "request-stuck"))], gaps


def _doubts(finding: Finding, setup: Setup) -> Iterator[str]:
    details = finding.details
    if isinstance(details, AllRejected) and known_messages.REJECTS_GREEDY_REQUESTS.found_in(details.error):
        yield "a server that takes no greedy requests"
    if isinstance(details, DeviceFull) and finding.severity == "error" and _rests_on_guessed_weights(details, setup):
        yield "a model whose weights have a guessed size. Give its own folder, with `--model` or the key `model`"
    if not isinstance(details, Raised) or finding.instance not in setup.scenario.instances:
        return
    if details.topic == "missing-file":
        for path in _paths_meant(details.error, setup.scenario.instances[finding.instance]):
            if not (os.path.isabs(path) and os.path.exists(path)):
                yield f"the file {path}, which only the real server has"
    if details.topic == "arguments":
        return
    if details.topic in _FORCED:
        yield _FORCED[details.topic]
    if setup.serving and isinstance(details, StartFailed) and "tokenizer" in str(finding.where):
        yield "an API server that cannot use our small tokenizer"
    real = setup.scenario.stands_in_for
    if real and isinstance(details, StartFailed) and details.topic in (*_ON_WEIGHTS, "model-config"):
        yield f"{real}, to which {setup.scenario.model} is only similar. Give its own folder with `--model`"
    if isinstance(details, StartFailed) and _rests_on_a_guess(details, setup.model):
        yield "a model whose config is partly guessed. Give the model's own folder, with `--model` or the key `model`"


def _paths_meant(error: str, instance: Instance) -> Iterator[str]:
    """Yield the instance's paths that the error names: by themselves, by their variable, or by a word of their key."""
    env = {name: value for name, value in instance.env.items() if name not in POOL_FILES}
    args = json.dumps(instance.args, ensure_ascii=False, default=str)
    for path in _PATH.findall(args + json.dumps(list(env.values()), ensure_ascii=False)):
        keys = " ".join(re.findall(rf'"([\w-]+)": "{re.escape(path)}"', args))
        words = set(re.findall("[a-z]{3,}", keys)) - {"path", "file", "dir", "config"}
        variables = (name for name, value in env.items() if value == path)
        if any(each in error for each in (path, *variables)) or words & set(re.findall("[a-z]+", error.lower())):
            yield path


def _rests_on_guessed_weights(full: DeviceFull, setup: Setup) -> bool:
    """Return whether the device might fit the real weights. A KV cache that fills the rest would grow with the room."""
    flags = {sizing_flag(setup.scenario.instances[name].args) for name in full.instances}
    if full.kv_bytes and flags == {UTILIZATION}:
        return False
    excess_bytes = full.used_bytes - full.hbm_bytes
    if setup.scenario.stands_in_for or setup.model.guesses:
        return excess_bytes < full.weights_bytes
    return setup.model.quantisation is not None and excess_bytes < _QUANTISATION_DOUBT * full.weights_bytes


def _rests_on_a_guess(failure: StartFailed, model: Model) -> bool:
    if model.guesses:
        return failure.topic not in _WITHOUT_MODEL
    return model.quantisation is not None and failure.topic in _ON_WEIGHTS
