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
_POOL = "distributed/kv_transfer/kv_pool/ascend_store/"
_POOLED = ("kv-pool",)
_DRAFTING = ("single", "--set", "instances.server.args.speculative-config={method: ngram, num_speculative_tokens: 2}")


class Plant(NamedTuple):
    """A plant replaces the last occurrence of a text in a file of `vllm_ascend`. `arguments` are those of `run`."""

    file: str
    old: str
    new: str
    arguments: tuple[str, ...] = ("pd-mooncake",)


PLANTS = (
    Plant(_PAIR, "            self.finished_requests.clear()\n", "            pass\n"),
    Plant(_PAIR, "encode((DONE_RECVING_MSG, request_id,", "encode((DONE_RECVING_MSG, request_id[1:],"),
    Plant(_PAIR, "append(single_kv_cache.stride(0) * ", "append(single_kv_cache.stride(0) // 2 * "),
    Plant(_PAIR, "remote_port=self.side_channel_port,", "remote_port=self.side_channel_port + 1,"),
    Plant(_PAIR, "delay_free_blocks = sum(computed_block_lens) > 0", "delay_free_blocks = not computed_block_lens"),
    Plant(f"{_POOL}kv_transfer.py", "put(keys, addrs, sizes, session_ids)", "put(keys[::-1], addrs, sizes)", _POOLED),
    Plant(f"{_POOL}pool_scheduler.py", "return need_to_allocate, self", "return need_to_allocate + 1, self", _POOLED),
    Plant("attention/attention_v1.py", "list = seq_lens.tolist()", "list = (seq_lens - 1).tolist()", ("single",)),
    Plant("worker/v2/model_runner.py", "self.num_computed_tokens_event.synchronize()", "pass", _DRAFTING),
    Plant("ops/activation.py", "torch_npu.npu_swiglu(x)", "torch_npu.npu_swiglu(x[1:])", ("single",)),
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
            name = f"vllm_ascend/{plant.file}"
            before, found, after = (text := (root / name).read_text()).rpartition(plant.old)
            assert found, f"{name} has changed"
            (copy / name).write_text(before + plant.new + after)
            command = ascendsim("run", *plant.arguments, "--target", copy, "--markdown", options.out / f"{number}.md")
            wall_s(command, (0, 1, 3))
            (copy / name).write_text(text)
            line, functions = before.count("\n") + 1, functions_in(Source(root).tree(name))
            print(number, name, *(own for own, each in functions if each.lineno <= line <= each.end_lineno), flush=True)


if __name__ == "__main__":
    main()
