"""A check passes only if a request can go the whole way, with parsers that the target has."""

import pytest
from launch_scripts import DECODE, PREFILL, pool

from ascendsim.preflight.judging import judge
from ascendsim.replay.options import Options

RANKS = "vllm serve moe-tiny -dp 4 --data-parallel-size-local 2 --data-parallel-address 192.0.2.1"
NODES = "vllm serve moe-tiny -tp 2 --nnodes 2 --master-addr 192.0.2.1"


@pytest.mark.parametrize(
    ("scripts", "words"),
    [
        ([PREFILL, DECODE], None),
        ([PREFILL], "script of the decode side"),
        ([DECODE], "script of the prefill side"),
        ([pool(0)], None),
        ([RANKS], "data-parallel rank 2-3"),
        ([RANKS, f"{RANKS} --headless --data-parallel-start-rank 2"], None),
        ([NODES], "node 1"),
        ([NODES, f"{NODES} --headless --node-rank 1"], None),
    ],
)
def test_the_gap_says_which_script_to_add(plan, scripts, words):
    remedies = [gap.remedy for gap in plan(*scripts).reading.gaps]
    assert [words in each for each in remedies] == ([True] if words else [])


@pytest.mark.parametrize(
    ("plugin", "is_kept", "gaps"), [('register_module("ours")', True, 0), ("pass", False, 0), (None, True, 1)]
)
def test_a_plugin_is_read_for_its_parsers_name(plan, write, plugin, is_kept, gaps):
    if plugin:
        write(plugin, "plugin.py")
    made = plan("vllm serve qwen3-tiny --tool-parser-plugin plugin.py --tool-call-parser ours")
    assert ("tool-parser-plugin" in made.servers["server"].args, len(made.reading.gaps)) == (is_kept, gaps)


@pytest.mark.target("0.35.0rc1")
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3 --load-format auto", None),
        ("--enable-auto-tool-choice --tool-call-parser qwen3_codr", "Write --tool-call-parser qwen3_coder."),
        ("--reasoning-parser qwen", "Write --reasoning-parser qwen"),
        ("--load-format safetensor", "--load-format"),
        ("--chat-template chatml", "chatml"),
    ],
)
def test_names_meet_the_targets_registries(plan, target, servers_for, flags, words):
    made = plan(f"vllm serve qwen3-tiny --max-model-len 48 {flags}")
    made.scenario.__dict__["frontend"] = "stand-in"
    report = judge(made, Options(target, runner="light"), servers_for(target))[0]
    assert report.verdict == ("refused" if words else "pass"), report.findings
    assert not words or words in f"{report.findings[0].message} {report.findings[0].remedy}"
