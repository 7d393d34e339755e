"""Some flags and variables concern a part that a run lacks. This module takes them out, so that they do no harm."""

import copy
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ascendsim.scenario.schema import Instance, Scenario

Part = Literal[
    "torch.compile", "the tokenizer", "tool calls", "the weights' files", "the API server",
    "the server's own files and tools", "EPLB's transfers by HIXL",
]  # fmt: skip

# Each pattern matches a flag with its dashes, a key inside a flag's JSON, or an environment variable.
# It may also give a key's value.
_PATTERNS: dict[Part, str] = {
    "torch.compile": r"VLLM_USE_(STANDALONE_COMPILE|AOT_COMPILE|MEGA_AOT_ARTIFACT)",
    "the tokenizer": r"--(no-)?skip-tokenizer-init|--tokenizer(-mode|-revision)?|--chat-template.*"
    r"|--default-chat-template-kwargs|--reasoning-(parser|config).*|reasoning_parser(_plugin)?|VLLM_USE_FASTOKENS",
    "tool calls": r"--tool-(.*-)?(parser|plugin|config)|--enable-auto-tool-choice",
    "the weights' files": r"--load-format|--model-loader-extra-config|--safetensors-.*|--download-dir"
    r"|--hf-config-path|--generation-config|VLLM_USE_MODELSCOPE",
    "the API server": r"--api-server-count|--renderer-num-workers|--allowed-(local-)?media-.*|--ssl-.*|--api-key"
    r"|--middleware|--mm-processor-cache-type|--grpc-port|VLLM_(USE_)?RUST_.*",
    "the server's own files and tools": r"--profiler-config|--otlp-.*|--collect-detailed-traces|--log-config-file"
    r"|ascend_(local_comm_res|log)_path|dump_config(_path)?|VLLM_CACHE_ROOT|VLLM_(TORCH_PROFILER|LOGGING_CONFIG)_.*"
    r"|PROMETHEUS_MULTIPROC_DIR",
    "EPLB's transfers by HIXL": r"communicator=hixl",
}
_OUTPUTS = "structured-outputs-config"
ALL_PARTS = tuple(_PATTERNS)


@dataclass
class SetAside:
    """This records the flags, keys and variables that were taken out of a scenario, and the part that each needs."""

    flags: dict[str, dict[str, Any]] = field(default_factory=dict)  # The target's parser still reads these.
    names: dict[str, Part] = field(default_factory=dict)

    def notes(self) -> Iterator[str]:
        for part in dict.fromkeys(self.names.values()):
            names = ", ".join(name for name, own in self.names.items() if own == part)
            yield f"This run is without {part}, so it set aside {names}."


def part_needing(name: str) -> Part | None:
    """Return the part that a flag, a key or a variable concerns, if it is one that a run may lack."""
    return next((part for part, pattern in _PATTERNS.items() if re.fullmatch(pattern, name)), None)


def set_aside(scenario: Scenario, lacking: Collection[Part] = ALL_PARTS) -> tuple[Scenario, SetAside]:
    """Return the scenario without all that concerns the lacking parts, and what was taken out."""
    taken = SetAside()
    if scenario.has_real_frontend and any(each.tools for each in scenario.workload.arrivals):
        lacking = set(lacking) - {"tool calls"}

    def take(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Remove the keys that concern a lacking part from `values`, and return them with their values."""
        needed = {key: part_needing(f"{prefix}{key}") or part_needing(f"{key}={values[key]}") for key in values}
        parts = {key: part for key, part in needed.items() if part and part in lacking}
        taken.names |= {prefix + key: part for key, part in parts.items() if values[key] is not None}
        return {key: values.pop(key) for key in parts}

    def take_keys(value: object) -> None:
        if isinstance(value, dict):
            take(value)
            for inner in value.values():
                take_keys(inner)
        elif isinstance(value, list):
            for inner in value:
                take_keys(inner)

    instances: dict[str, Instance] = {}
    for name, instance in scenario.instances.items():
        args = copy.deepcopy(instance.args)
        env = dict(instance.env)
        taken.flags[name] = take(args, "--")
        take_keys(list(args.values()))
        if "reasoning_parser" in str(instance.args.get(_OUTPUTS)):  # The target's registry judges that key too.
            taken.flags[name][_OUTPUTS] = instance.args[_OUTPUTS]
        take(env)
        instances[name] = instance.model_copy(update={"args": args, "env": env})
    return scenario.model_copy(update={"instances": instances}), taken
