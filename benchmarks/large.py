"""This benchmark gives the cost of a deployment of 128 workers, and compares cut runs with full ones."""

import json
from pathlib import Path
from typing import Any

from measure import ascendsim, cost, parser, remembered, workspace

import ascendsim as api
from ascendsim.report.output.junit import summary

# Each is a model, and then the TP and DP sizes of prefill and of decode.
_LARGE = "deepseek-v3-w8a8", (8, 8), (1, 64)
_FITTING = [("deepseek-v2-lite", (2, 4), (1, 8)), ("qwen3-30b-a3b", (4, 2), (2, 4)), ("hybrid-tiny", (2, 4), (2, 4))]
_DEVICES_OF_A_HOST = 16


def deployment(folder: Path, model: str, *sides: tuple[int, int], scale: str) -> Path:
    instances: dict[str, Any] = {}
    for role, (tp, dp) in zip(("kv_producer", "kv_consumer"), sides, strict=True):
        local = min(dp, _DEVICES_OF_A_HOST // tp)
        args = {
            "tensor-parallel-size": tp,
            "data-parallel-size": dp,
            "data-parallel-size-local": local,
            "data-parallel-address": f"198.18.0.{len(instances) + 1}",
            "enable-expert-parallel": True,
            "max-model-len": 8192,
            "max-num-seqs": 8,
            "kv-transfer-config": {"kv_connector": "MooncakeConnectorV2", "kv_role": role, "kv_port": 36000},
        }
        args |= {"quantization": "ascend"} if model.endswith("w8a8") else {}
        graphs = {"compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY"}}
        args |= {"enforce-eager": True} if role == "kv_producer" else graphs
        for first in range(0, dp, local):
            further = {"headless": True, "data-parallel-start-rank": first} if first else {}
            instances[f"{role}{first}"] = {"host": f"{role}{first}", "args": args | further}
    file = folder / f"{model}-{scale}.yaml"
    file.write_text(json.dumps({"model": model, "device": "a3", "scale": scale, "instances": instances}))
    return file


def weigh(target: str, folder: Path) -> str:
    small = cost(ascendsim("run", "pd-mooncake", "--target", target))
    large = cost(ascendsim("run", deployment(folder, *_LARGE, scale="auto"), "--target", target))
    ratio = large.cpu_s / small.cpu_s
    return f"128 workers: {large.peak_bytes / 1e9:.1f} GB, {large.cpu_s:.0f} CPU s, {ratio:.1f} runs of pd-mooncake"


def compare(target: str, folder: Path, model: str, *sides: tuple[int, int]) -> str:
    reports = [api.run(deployment(folder, model, *sides, scale=scale), target=target) for scale in ("auto", "full")]
    cut, full = (
        f"{summary(each)}, with {min(each.kv_blocks.values(), default=0)} KV blocks on the ranks that ran"
        for each in reports
    )
    return f"{model}\n  cut:  {cut}\n  full: {full}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    with workspace() as folder:
        jobs = {"large": lambda: weigh(options.target, folder)}
        jobs |= {each[0]: lambda each=each: compare(options.target, folder, *each) for each in _FITTING}
        for name, job in jobs.items():
            print(remembered(options.resume, f"{options.target} {name}", job), flush=True)


if __name__ == "__main__":
    main()
