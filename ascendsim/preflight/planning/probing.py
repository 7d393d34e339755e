"""This module plans the requests of a check, so that they exercise what the deployment has."""

from collections import Counter
from typing import Any

from ascendsim.driver.proxy import plan_routes
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.scenario.cluster import size_of
from ascendsim.scenario.models import find_model
from ascendsim.scenario.roles import roles_of
from ascendsim.scenario.scale import followed, running_workers
from ascendsim.scenario.schema import MAX_TOKENS, Scenario

_BURST = 8
_PAUSE_S = 5
_OUTPUT_TOKENS = 8
_PROBE_TOKENS = 2  # Each step costs seconds in a large deployment. The first request and the burst decode for longer.
_IMAGE_TOKENS = 400  # An image of ours takes fewer.
_LIMITS_TO_TEXT = ("language-model-only", "limit-mm-per-prompt", "mm-encoder-only", "skip-tokenizer-init")
# A prompt costs time and memory for each token in each layer of each worker, and for each step.
_MOST_WORK = 4_000_000
_MOST_STEPS = 24
_USUAL_STEP_TOKENS = 2048
_RECURRENT_WORK = 8  # Triton kernels copy and zero such a cache, and they are interpreted.


def probing(scenario: Scenario, reading: Reading) -> dict[str, Any]:
    """Return the workload and the faults of a check.

    One request warms the caches, and single ones then probe each instance. The last of them has a second turn. Then
    comes a burst, of which one request is preempted, and the longest prompt. A vision model also gets an image, and a
    server with a tool parser gets a chat with a tool.
    """
    stages = {name: role.stage for name, role in roles_of(scenario).items() if not role.headless}
    probes = 1
    if next(plan_routes(stages), None):
        instances_per_stage = Counter(stages.values())
        probes += max([2, *instances_per_stage.values()])
    decoding = [name for name, stage in stages.items() if stage in ("decode", "all")]
    images = int("encode" in stages.values() and "vision_config" in find_model(scenario).config)
    block = max(size_of(each.args.get("block-size", 128)) for each in scenario.instances.values())
    longest = max(1, _longest_request(scenario, reading) - _OUTPUT_TOKENS - _IMAGE_TOKENS * images)
    usual = max(1, min(4 * block + 100, longest - _OUTPUT_TOKENS))

    def arrival(turn: int, length: int = usual, output: int = _OUTPUT_TOKENS) -> dict[str, int]:
        lengths = {"input_tokens": length, "output_tokens": output, "shared_prefix_tokens": usual * 3 // 4}
        return {"at": _PAUSE_S * turn} | lengths

    arrivals = [arrival(0), *(arrival(turn + 1, output=_PROBE_TOKENS) for turn in range(probes))]
    has_room_for_two_turns = 2 * usual + _OUTPUT_TOKENS <= longest
    if has_room_for_two_turns and not images:
        arrivals[-1]["turns"] = 2
    burst = max(_BURST, 2 * len(decoding))
    arrivals += [arrival(probes + 1, output=2 * _OUTPUT_TOKENS) for _ in range(burst)]
    arrivals.append(arrival(probes + 2, longest))
    if not images and longest > _IMAGE_TOKENS and _takes_images(scenario):
        arrivals.append(
            {"at": _PAUSE_S * (probes + 3), "input_tokens": 16, "output_tokens": _PROBE_TOKENS, "images": 1}
        )
    if _takes_tools(scenario):
        arrivals.append(arrival(probes + 4, output=_PROBE_TOKENS) | {"tools": True})
    faults = [{"kind": "preempt", "at": _PAUSE_S * (probes + 1), "instance": name} for name in decoding[:1]]
    workload = {"arrivals": arrivals, "images": images, "fill_cache": True}
    if adapters := _adapters(scenario):
        workload["adapters"] = [None, None, *adapters]  # So the base model still reuses its own prefix.
    return {"workload": workload, "faults": faults}


def _takes_images(scenario: Scenario) -> bool:
    """Return whether we know how the model marks an image, and no instance is limited to text or to one stage."""
    model, args = find_model(scenario), [each.args for each in scenario.instances.values()]
    is_limited = any(flag.startswith(_LIMITS_TO_TEXT) for each in args for flag in each)
    is_whole = all(role.stage == "all" for role in roles_of(scenario).values())
    has_processor = {"preprocessor_config.json", "tokenizer.json"} <= model.files.keys()
    return bool(model.image_marks) and has_processor and is_whole and not is_limited and not followed(scenario)


def _takes_tools(scenario: Scenario) -> bool:
    """Return whether each API server has one of the target's own tool parsers."""
    servers = [scenario.instances[name].args for name, role in roles_of(scenario).items() if not role.headless]
    has_parser = all(each.get("enable-auto-tool-choice") and each.get("tool-call-parser") for each in servers)
    return has_parser and not any(each.get("tool-parser-plugin") for each in servers)


def _adapters(scenario: Scenario) -> list[str]:
    """Return two adapters, if every instance has LoRA. A real frontend would know only those of its flags."""
    has_lora = all(each.args.get("enable-lora") for each in scenario.instances.values())
    return ["first", "second"] if has_lora and not scenario.has_real_frontend else []


def _longest_request(scenario: Scenario, reading: Reading) -> int:
    """Return the most tokens that each instance admits, or fewer if that would take too long."""
    model = find_model(scenario)
    roles = roles_of(scenario)
    text = model.text_config
    lengths = [
        size_of(each.args.get("max-model-len", text.get("max_position_embeddings")))
        for each in scenario.instances.values()
    ]
    if min(lengths) <= 1:  # The engine fits it to its memory.
        reading.unchecked["the longest prompt, because only the server knows its --max-model-len"] = None
    admitted = min(MAX_TOKENS, *(length if length > 1 else _USUAL_STEP_TOKENS for length in lengths))
    prefilling = [each.args for name, each in scenario.instances.items() if roles[name].stage != "decode"]
    steps = [size_of(args.get("max-num-batched-tokens", _USUAL_STEP_TOKENS)) for args in prefilling]
    work = model.shape.layers * max(1, running_workers(scenario))
    if any(key.startswith("linear_") for key in text):
        work *= _RECURRENT_WORK
    affordable = min(_MOST_STEPS * min(steps, default=_USUAL_STEP_TOKENS), _MOST_WORK // work)
    affordable = max(affordable, _USUAL_STEP_TOKENS)
    if scenario.scale == "full" or admitted <= affordable:
        return admitted
    left = f"requests of {affordable:,} to {admitted:,} tokens. `--set scale=full` sends the longest, and takes longer"
    reading.unchecked[left] = None
    return affordable
