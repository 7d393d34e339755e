"""This benchmark plants ten faults in 0.35.0rc1, and writes each one's output to a file. See docs/checks.md.

A reader then names the faulty function from that file alone. The answers go to standard output.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

from measure import ascendsim, parser, wall_s, workspace

from ascendsim.search.branches import Source, functions_in
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_PAIR = "distributed/kv_transfer/kv_p2p/mooncake_connector.py"
_POOL = "distributed/kv_transfer/kv_pool/ascend_store/pool_worker.py"
_FAILING = ("kv-pool", "--set", "faults=[{kind: store-error, nth: 1}]")
_TWO_RANKS = ("single", "--set", "instances.server.args.tensor-parallel-size=2")


class Plant(NamedTuple):
    """A plant replaces the last occurrence of a text in a file of `vllm_ascend`. `arguments` are those of `run`."""

    file: str
    old: str
    new: str
    arguments: tuple[str, ...] = ("pd-mooncake",)


PLANTS = (
    Plant(_PAIR, "ids=computed_block_ids,", "ids=[ids[1:] + ids[:1] for ids in computed_block_ids],"),
    Plant(_PAIR, "count = max(actual - num_computed_tokens, 0)", "count = max(actual - num_computed_tokens, 0) + 128"),
    Plant(_PAIR, "device_index\n            path = make_zmq", "device_index + 1\n            path = make_zmq"),
    Plant(_PAIR, "src_list, dst_list, length_list)", "src_list[:1], dst_list[:1], length_list[:1])"),
    Plant(_PAIR, 'decode") or request.status !=', 'decode") or request.status =='),
    Plant(
        _POOL,
        "if ret is not None and any(r != 0 for r in ret):\n                missing",
        "if False:\n                missing",
        _FAILING,
    ),
    Plant(
        _POOL,
        "            torch.npu.current_stream().synchronize()",
        "            self.no_stream.synchronize()",
        ("kv-pool",),
    ),
    Plant(
        "device/device_op.py",
        'slot_mapping.contiguous(),\n            cache_mode="Norm",\n        )',
        'slot_mapping + 1,\n            cache_mode="Norm",\n        )',
        ("single",),
    ),
    Plant("ops/linear.py", 'self, "row")\n', 'self, "row")\n        self.tp_rank = 0\n', _TWO_RANKS),
    Plant(
        "worker/worker.py", "model_runner.sample_tokens(grammar_output)", "model_runner.sample_tokens()", ("single",)
    ),
)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("out", type=Path, help="a folder for the outputs")
    options = arguments.parse_args()
    root = resolve(options.target, None, Cache()).ascend.root
    options.out.mkdir(exist_ok=True)
    with workspace() as folder:
        copy = shutil.copytree(root, folder / "copy")
        for number, plant in enumerate(PLANTS, 1):
            if (options.out / f"{number}.md").exists():
                continue
            name = f"vllm_ascend/{plant.file}"
            before, found, after = (text := (root / name).read_text()).rpartition(plant.old)
            assert found, f"{name} has changed"
            (copy / name).write_text(before + plant.new + after)
            command = ascendsim("run", *plant.arguments, "--target", copy, "--markdown", options.out / f"{number}.md")
            wall_s(command, allowed=(1,))
            (copy / name).write_text(text)
            line, functions = before.count("\n") + 1, functions_in(Source(root).tree(name))
            print(number, name, *(own for own, each in functions if each.lineno <= line <= each.end_lineno), flush=True)


if __name__ == "__main__":
    main()
