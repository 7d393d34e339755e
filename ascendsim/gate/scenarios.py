"""This module turns a choice of values into a scenario."""

import copy
import random
from typing import Any

from ascendsim.gate.values import Choice, Kinds, name_of
from ascendsim.matrix.caches import CACHES
from ascendsim.matrix.cells import Cell
from ascendsim.matrix.roles import SMALL_ENGINE
from ascendsim.protocol.fault_kinds import KINDS
from ascendsim.scenario.presets import merged
from ascendsim.scenario.schema import Scenario

# One request decodes alone, with an idle rank or a padded graph. Then come unequal ones, of which one has two chunks.
_ARRIVALS = [
    {"at": at, "input_tokens": length, "output_tokens": output, "shared_prefix_tokens": 128}
    for at, length, output in ((0, 300, 24), (5, 250, 12), (5, 700, 5), (5, 1300, 8), (5, 384, 12))
]
_ODD_BATCH = 3
_SIZES = {"tp_size": "tensor-parallel-size", "dp_size": "data-parallel-size", "pp_size": "pipeline-parallel-size"}


def cell_of(kinds: Kinds, choice: Choice) -> Cell:
    names = {kind: choice.get(kind, next(iter(values))) for kind, values in kinds.items()}
    connector = kinds["connector"][names["connector"]]
    alone = {"instances": {"server": {"stage": "all", "args": SMALL_ENGINE}}, "workload": {"arrivals": _ARRIVALS}}
    data: dict[str, Any] = copy.deepcopy(connector.scenario or alone)
    cache = next((each for kind, each in CACHES.items() if kind == names["cache"]), None)
    args, workload = cache.for_medium(connector.medium) if cache else ({}, {})
    data["workload"] |= workload
    for instance in data["instances"].values():
        instance["args"] |= args
    for value in (kinds[kind][name] for kind, name in names.items()):
        data |= {key: given for key, given in (("model", value.model), ("device", value.device)) if given}
        data["workload"] = merged(data["workload"], value.workload)
        for instance in data["instances"].values():
            if instance["stage"] == "all" or instance["stage"] in (value.sides or ("prefill", "decode")):
                instance.update(merged(instance, {"args": value.args, "env": value.env}))
    for index, instance in enumerate(data["instances"].values()):
        instance |= {} if connector.medium == "encoder" else {"host": f"node{index}"}
        _pad_graphs(instance["args"])
        _tell_sizes(instance["args"], {each["stage"]: each["args"] for each in data["instances"].values()})
    if "faults" in choice:
        data["faults"] = _faults(random.Random(name_of(choice)), connector.medium, list(data["instances"])[-1])
        data["workload"].pop("concurrency", None)
        data["workload"] |= {"rate": 200} if connector.scenario else {}
    return Cell(name_of(choice), dict(choice), Scenario.model_validate(data))


def _pad_graphs(args: dict[str, Any]) -> None:
    """With drafts, each batch would fill a graph of its own. So capture only one, which ranks cannot share evenly."""
    if (drafts := args.get("speculative-config")) and not args.get("enforce-eager"):
        sizes = {"cudagraph_capture_sizes": [_ODD_BATCH * (1 + drafts["num_speculative_tokens"])]}
        args |= {"max-num-seqs": _ODD_BATCH, "compilation-config": args.get("compilation-config", {}) | sizes}


def _tell_sizes(config: object, sides: dict[str, dict[str, Any]]) -> None:
    """Write each side's parallel sizes into the connectors that ask for them."""
    for key, inner in (
        config.items() if isinstance(config, dict) else enumerate(config) if isinstance(config, list) else ()
    ):
        if key in sides and isinstance(inner, dict) and "tp_size" in inner:
            inner |= {size: sides[str(key)][flag] for size, flag in _SIZES.items() if flag in sides[str(key)]}
        else:
            _tell_sizes(inner, sides)


def _faults(rng: random.Random, medium: str, decoding: str) -> list[dict[str, Any]]:
    """Draw an abort, a preemption on the instance that decodes, and a failed move of KV if the cell moves any."""
    failures = [name for name, kind in KINDS.items() if kind.fails_in == medium]
    stages = ["queued", "prefill", "decode"]
    if failures:
        stages += ["kv-load"] * 2
    faults: list[dict[str, Any]] = [
        {"kind": "abort", "request": rng.randrange(1, 3), "during": rng.choice(stages)},
        {"kind": "preempt", "at": 0, "instance": decoding},
    ]
    if failures:
        faults.append({"kind": rng.choice(failures), "nth": rng.randint(1, 3)})
    return faults
