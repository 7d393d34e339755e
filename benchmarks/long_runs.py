"""This benchmark gives the requests that a long run serves in a CPU second, against another ascendsim."""

import json
from pathlib import Path
from typing import Any

from measure import ROOT, Cost, ascendsim, cost, parser, workspace

_SIZES = {side: {"dp_size": 1, "tp_size": 1} for side in ("prefill", "decode")}
_CLUSTERS: dict[str, list[str | None]] = {"one": [None], "2+2": ["kv_producer"] * 2 + ["kv_consumer"] * 2}
_FEW, _COMPARED = 4, 400  # A run of a few requests gives the cost of the start, which is then subtracted.
_LATENCIES = [f"{figure}_{name}_ms" for figure in ("mean", "median", "p99") for name in ("ttft", "tpot", "itl")]


def measure(cluster: str, requests: int, target: str, checkout: Path) -> tuple[Cost, dict[str, Any]]:
    instances = {}
    for index, role in enumerate(_CLUSTERS[cluster]):
        config = {"kv_connector": "MooncakeConnectorV1", "kv_role": role, "kv_port": 36000 + 100 * index}
        args = {"kv-transfer-config": config | {"kv_connector_extra_config": _SIZES}} if role else {}
        instances[f"i{index}"] = {"args": args}
    workload = {"requests": requests, "input_tokens": 1024, "output_tokens": 256, "rate": 5}
    with workspace() as folder:
        scenario, report = folder / "long.yaml", folder / "report.json"
        scenario.write_text(json.dumps({"model": "qwen3-8b", "instances": instances, "workload": workload}))
        words = "run", scenario, "--runner", "light", "--target", target, "--json", report
        return cost(ascendsim(*words, checkout=checkout)), json.loads(report.read_text())["metrics"]


def serving(cluster: str, target: str, checkout: Path) -> tuple[float, dict[str, Any]]:
    (start, _), (whole, metrics) = (measure(cluster, count, target, checkout) for count in (_FEW, _COMPARED))
    return (_COMPARED - _FEW) / (whole.cpu_s - start.cpu_s), metrics


def main() -> None:
    options = parser(__doc__, against=True).parse_args()
    for cluster in _CLUSTERS:
        small, large = (measure(cluster, count, options.target, ROOT)[0].peak_bytes for count in (100, 1000))
        (ours, new), (theirs, old) = (serving(cluster, options.target, each) for each in (ROOT, options.against))
        moved = max(abs(new[name] / old[name] - 1) for name in _LATENCIES)
        print(f"{cluster}: {ours:.1f} requests a CPU s, against {theirs:.1f}: {ours / theirs:.1f} x")
        print(f"  TTFT, TPOT and ITL differ by at most {moved:.2%}")
        print(f"  memory: {small / 1e9:.2f} GB for 100 requests, {large / small:.2f} x that for 1,000", flush=True)


if __name__ == "__main__":
    main()
