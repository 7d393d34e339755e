"""This benchmark gives what real-sized runs cost, against the import of the target. See docs/performance.md."""

import functools
import json
import random
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure import ROOT, ascendsim, cost, import_cpu_s, parser, python, remembered, workspace

from ascendsim.files.saving import save_scenarios
from ascendsim.search import mutations
from ascendsim.search.scenarios import cell_of
from ascendsim.search.values import kinds_of, name_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

Figures = dict[str, Any]
_CELLS, _SEEDS, _FEW_REQUESTS, _REQUESTS = 20, 20, 4, 400
_LATENCIES = [f"{figure}_{name}_ms" for figure in ("mean", "median", "p99") for name in ("ttft", "tpot", "itl")]
_SIDE = """HCCL_IF_IP=192.0.2.{host} vllm serve /weights/Qwen3.5-35B-A3B --port 8100 --max-model-len 8192 \\
  --max-num-seqs 8 --enable-expert-parallel --tensor-parallel-size {ranks} \\
  --kv-transfer-config '{{"kv_connector":"MooncakeConnectorV2","kv_role":"{role}","kv_port":36000}}' &
"""


class Bench:
    """A bench measures one checkout of ascendsim."""

    def __init__(self, checkout: Path, target: str, folder: Path) -> None:
        self._checkout, self._target, self._folder = checkout, target, folder

    def command(self, *words: object) -> Figures:
        spent = cost(ascendsim(*words, "--target", self._target, checkout=self._checkout))
        return {"CPU s": spent.cpu_s, "wall s": spent.wall_s, "GB": spent.peak_bytes / 1e9}

    def check(self, ranks: int, *words: object) -> Figures:
        sides = enumerate(("kv_producer", "kv_consumer"), 11)
        script = self._folder / "serve.sh"
        script.write_text("".join(_SIDE.format(host=host, ranks=ranks, role=role) for host, role in sides))
        return self.command("check", script, *words)

    def run(self, scenario: dict[str, Any]) -> Figures:
        file, report = self._folder / "scenario.yaml", self._folder / "report.json"
        file.write_text(json.dumps(scenario))
        figures = self.command("run", file, "--json", report)
        metrics = json.loads(report.read_text())["metrics"]
        return figures | {"latencies": [metrics[name] for name in _LATENCIES]}

    def decode(self) -> Figures:
        return self.run({"instances": {"one": {}}, "workload": {"requests": 40, "output_tokens": 256}})

    def long_run(self, *roles: str) -> Figures:
        """Serve many requests on the light runner. Without roles, there is one instance."""
        sizes = {side: {"dp_size": 1, "tp_size": 1} for side in ("prefill", "decode")}
        instances: dict[str, Any] = {} if roles else {"one": {}}
        for index, role in enumerate(roles):
            config = {"kv_connector": "MooncakeConnectorV1", "kv_role": role, "kv_port": 36000 + 100 * index}
            instances[f"i{index}"] = {"args": {"kv-transfer-config": config | {"kv_connector_extra_config": sizes}}}
        workload = {"input_tokens": 1024, "output_tokens": 256, "rate": 5}
        scenario = {"model": "qwen3-8b", "runner": "light", "instances": instances}
        few, many = (self.run(scenario | {"workload": workload | {"requests": n}}) for n in (_FEW_REQUESTS, _REQUESTS))
        return many | {"CPU s beyond the start": many["CPU s"] - few["CPU s"]}

    def seed(self) -> Figures:
        words = "fuzz", "pd-mooncake", "--runner", "real", "--jobs", 1, "--out", self._folder
        one, more = (self.command(*words, "--seeds", count)["CPU s"] for count in (1, 1 + _SEEDS))
        return {"CPU s": (more - one) / _SEEDS}

    def cells(self) -> Figures:
        result = self._folder / "cells.json"
        kinds, folder = kinds_of({}), result.with_name("cells")
        chosen = random.Random(0).sample(list(mutations.singles(kinds)), _CELLS)
        save_scenarios({name_of(each): cell_of(kinds, each).text(None, None) for each in chosen}, folder)
        cost(python(Path(__file__).with_name("gate_cells.py"), self._target, folder, result, checkout=self._checkout))
        cells = json.loads(result.read_text())
        reached = {name: [cell["verdict"], cell["lines"]] for name, cell in cells.items()}
        return {"CPU s": statistics.median(cell["cpu_s"] for cell in cells.values()), "reached lines": reached}


CASES: dict[str, Callable[[Bench], Figures]] = {
    "cold": lambda bench: bench.command("run", "pd-mooncake"),
    "tp4": lambda bench: bench.check(4),
    "tp16": lambda bench: bench.check(16),
    "cell": Bench.cells,
    "decode": Bench.decode,
    "seed": Bench.seed,
    "long": Bench.long_run,
    "long-2+2": lambda bench: bench.long_run(*["kv_producer"] * 2, *["kv_consumer"] * 2),
}


def line(ours: Figures, theirs: Figures, import_s: float) -> str:
    parts = []
    for name, value in ours.items():
        if isinstance(value, float):
            against = f" ({value / theirs[name]:.2f} of {theirs[name]:.1f})" if theirs else ""
            parts.append(f"{value:.1f} {name}{against}")
        elif theirs:
            parts.append(f"{'the same' if value == theirs[name] else 'other'} {name}")
    return f"{ours['CPU s'] / import_s:.2f} imports, {', '.join(parts)}"


def main() -> None:
    arguments = parser(__doc__, against=True)
    arguments.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}")
    arguments.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = arguments.parse_args()
    with workspace() as folder:
        target = resolve(options.target, None, Cache())
        import_s = remembered(options.resume, "import", lambda: min(import_cpu_s(target, folder) for _ in range(2)))
        print(f"import: {import_s:.1f} CPU s", flush=True)

        def measure(name: str, checkout: Path) -> Figures:
            job = functools.partial(CASES[name], Bench(checkout, options.target, folder))
            figures: Figures = remembered(options.resume, f"{name} {checkout}", job)
            return figures

        for name in options.cases or CASES:
            theirs = measure(name, options.against) if options.against else {}
            print(f"{name}: {line(measure(name, ROOT), theirs, import_s)}", flush=True)


if __name__ == "__main__":
    main()
