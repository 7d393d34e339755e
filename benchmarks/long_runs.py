"""The CPU time and the memory of long runs, beside their floor and beside a tenth of them. See docs/performance.md."""

import argparse
import json
import struct
import sys
import tempfile
from pathlib import Path

from cost import adopt_orphans, children_cpu_s
from matrix import peak_pss_bytes

from ascendsim.targets.catalog import DEFAULT_TARGET

_SIZES = {side: {"dp_size": 1, "tp_size": 1} for side in ("prefill", "decode")}
_CLUSTERS = {"one": [None], "2+2": ["kv_producer"] * 2 + ["kv_consumer"] * 2}


def measure(roles: list[str | None], requests: int, target: str) -> tuple[float, float, int]:
    """CPU seconds, those of the floor, and bytes."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "floor")).mkdir()
        instances = {}
        for index, role in enumerate(roles):
            config = {"kv_connector": "MooncakeConnectorV1", "kv_role": role, "kv_port": 36000 + 100 * index}
            args = {"kv-transfer-config": config | {"kv_connector_extra_config": _SIZES}} if role else {}
            instances[f"i{index}"] = {"args": args, "env": {"FLOOR_FOLDER": str(folder)}}
        workload = {"requests": requests, "input_tokens": 1024, "output_tokens": 256, "rate": 5}
        scenario = {"model": "qwen3-8b", "runner": "light", "instances": instances, "workload": workload}
        scenario |= {"folder": str(Path(__file__).parent), "mocks": {"device": "floor:Meter"}}
        (file := Path(name, "long.yaml")).write_text(json.dumps(scenario))
        peaks: list[int] = []
        command = [sys.executable, "-m", "ascendsim", "run", str(file), "--target", target]
        seconds = children_cpu_s(lambda: peaks.append(peak_pss_bytes(command)))
        return seconds, sum(struct.unpack("d", each.read_bytes())[0] for each in folder.iterdir()), peaks[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--only", choices=_CLUSTERS)
    options = parser.parse_args()
    adopt_orphans()
    for name in [options.only] if options.only else _CLUSTERS:
        start, tenth, whole = (
            measure(_CLUSTERS[name], count, options.target) for count in (4, options.requests // 10, options.requests)
        )
        serving, floor = whole[0] - start[0], whole[1] - start[1]
        print(f"{name}: start {start[0]:.0f} CPU s; serving {serving:.0f} CPU s, {options.requests / serving:.0f}/s")
        print(f"  floor {floor:.0f} CPU s, {serving / floor:.2f} x")
        print(f"  against a tenth: time {whole[0] / tenth[0]:.1f} x, memory {whole[2] / tenth[2]:.2f} x", flush=True)


if __name__ == "__main__":
    main()
