"""This benchmark plants five faults in 0.35.0rc1's source. Upstream's tests must catch what our scenarios miss.

It needs that source, as a checkout or an unpacked archive. See docs/programs.md.
"""

import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from measure import parser

from ascendsim import load
from ascendsim.programs.preparing import settings_of
from ascendsim.programs.suite import Suite
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.scenario.loading import bundled
from ascendsim.sim.processes.servers import ServerPool


class Plant(NamedTuple):
    """A plant replaces some text of a file in `vllm_ascend`. The test lies in `tests/e2e/pull_request`."""

    file: str
    old: str
    new: str
    test: str


PLANTS = (
    Plant(
        "lora/punica_npu.py",
        "            mapping,\n            lora_index_to_id,",
        "            mapping,\n            [None, *lora_index_to_id],",
        "one_card/lora/test_llama32_lora.py",
    ),
    Plant(
        "ops/triton/apply_grammar_bitmask.py",
        "triton.cdiv(vocab_size, BLOCK_SIZE)",
        "vocab_size // BLOCK_SIZE",
        "one_card/test_guided_decoding.py::test_guided_json_completion_xgrammar",
    ),
    Plant(
        "ops/linear.py",
        'self, "row")\n',
        'self, "row")\n        self.tp_rank = 0\n',
        "two_card/lora/test_ilama_lora_tp2.py",
    ),
    Plant(
        "device_allocator/camem.py",
        "            unmap_and_release(data.handle)",
        "            pass",
        "one_card/rlhf/state_transitions/test_sleep_wake.py::TestPhysicalMemory::test_sleep_level1_frees_npu_memory",
    ),
    Plant(
        "attention/mla_v1.py",
        "seq_lens_list = self.seq_lens.tolist()",
        "seq_lens_list = (self.seq_lens - 1).tolist()",
        "one_card/model_runner_v2/test_deepseek_v2_lite_w8a8_basic.py",
    ),
)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("source", type=Path, help="the root of upstream's source")
    source = arguments.parse_args().source.resolve()
    with tempfile.TemporaryDirectory() as folder, ServerPool() as servers:
        copy = Path(shutil.copytree(source, Path(folder, "copy")))
        for plant in PLANTS:
            file = copy / "vllm_ascend" / plant.file
            assert plant.old in file.read_text(), f"{plant.file} has changed"
            file.write_text(file.read_text().replace(plant.old, plant.new))
        os.chdir(copy)
        options = Options(str(copy), jobs=1)
        tests = [f"tests/e2e/pull_request/{plant.test}" for plant in PLANTS]
        suite = Suite(
            ["-q", "--tb=no", "--disable-warnings", *tests], settings_of([], scale="cut"), options, str(source), None
        )
        for test in suite.judge(servers).tests:
            print(f"{test.outcome:11} {test.id}\n    {test.reason[:300]}")
        for name in bundled():
            print(f"{replay(load(name), options, servers).verdict:11} the scenario {name}", flush=True)


if __name__ == "__main__":
    main()
