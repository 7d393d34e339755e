"""A failure may come from what a simulation guesses, forces or lacks. This module makes such a finding a gap."""

import json
import os
import re
from collections.abc import Callable, Iterator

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


def within_limits(findings: list[Finding], setup_of: Callable[[str], Setup]) -> tuple[list[Finding], list[Gap]]:
    """Return the findings that hold on a real server too, and a gap for each of the others."""
    kept, gaps = [], []
    for finding in findings:
        if limit := next(_limits_behind(finding, setup_of(finding.instance or "")), None):
            gaps.append(Gap(f"{limit}. The server ended with {finding.message}", finding.instance, finding.where))
        else:
            kept.append(finding)
    if gaps:  # The peers of an instance that has failed may wait for it in vain.
        kept = [finding for finding in kept if finding.code not in ("never-ready", "request-stuck")]
    return kept, gaps


def rests_on_the_model(gap: Gap) -> bool:
    """Return whether only the model's own files can close this gap."""
    return "own folder" in gap.what


def _limits_behind(finding: Finding, setup: Setup) -> Iterator[str]:
    """Yield each limit of the simulation that may have caused the finding, the likeliest first."""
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
    if setup.serving and isinstance(details, StartFailed) and "tokenizer" in f"{finding.where} {details.error}":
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
    error_words = set(re.findall("[a-z]+", error.lower()))
    for path in _PATH.findall(args + json.dumps(list(env.values()), ensure_ascii=False)):
        variables = [name for name, value in env.items() if value == path]
        is_named = any(each in error for each in (path, *variables))
        if is_named or error_words & _words_of_keys(path, args):
            yield path


def _words_of_keys(path: str, args: str) -> set[str]:
    """Return the telling words of the keys that have this path as their value. `args` is JSON."""
    keys = re.findall(rf'"([\w-]+)": "{re.escape(path)}"', args)
    return set(re.findall("[a-z]{3,}", " ".join(keys))) - {"path", "file", "dir", "config"}


def _rests_on_guessed_weights(full: DeviceFull, setup: Setup) -> bool:
    """Return whether the device might fit the real weights. A KV cache that fills the rest would grow with the room."""
    flags = {sizing_flag(each.args) for name, each in setup.scenario.instances.items() if name in full.instances}
    if full.kv_bytes and flags == {UTILIZATION}:
        return False
    excess_bytes = full.used_bytes - full.hbm_bytes
    if setup.scenario.stands_in_for or setup.model.guesses:
        return excess_bytes < full.weights_bytes
    return setup.model.quantisation is not None and excess_bytes < _QUANTISATION_DOUBT * full.weights_bytes


def _rests_on_a_guess(failure: StartFailed, model: Model) -> bool:
    """Return whether a start may have failed because of a figure that we have guessed for the model."""
    if model.guesses:
        return failure.topic not in _WITHOUT_MODEL
    return model.quantisation is not None and failure.topic in _ON_WEIGHTS
