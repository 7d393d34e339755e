"""Upstream renames a name that we use, in both its packages. That gives no finding, and loses no check."""

import ast
import contextlib
import re
import shutil
import tomllib
from pathlib import Path

import pytest

import ascendsim
from ascendsim import load
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets import upstream_names
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

RELEASE = "0.35.0rc1"
# One is read, one patched, one assigned, one probed, and one a hook of the connector.
IN_CI = ("total_num_scheduled_tokens", "update_from_output", "profile_run", "num_draft_tokens_per_req", "wait_for_save")
PLACE_OF_THE_NAME = {"patch": 1, "after": 1, "assign": 1, "require": 1, "assign_everywhere": 0}
# These belong to a library, a flag or a model's config too, so a rename in upstream alone would be wrong.
NOT_ONLY_UPSTREAMS = {
    "put_nowait", "max_model_len", "sliding_window", "num_speculative_tokens", "attention_chunk_size",
    "num_experts_per_tok", "intermediate_size", "index_topk", "compress_ratio", "enable_prefix_caching",
    "prompt_token_ids", "weight_loader", "cos_sin_cache", "tp_rank", "load_weights", "lm_head", "kv_connector",
}  # fmt: skip
HAND_OFF = ["model=hybrid-tiny", "workload={requests: 2, input_tokens: 200, output_tokens: 6}"]
for side in ("prefill", "decode"):
    HAND_OFF += [
        f"instances.{side}.args.enforce-eager=true",
        f"instances.{side}.args.speculative-config={{method: mtp, num_speculative_tokens: 1}}",
        f"instances.{side}.args.kv-transfer-config.kv_connector=MooncakeConnectorV2",
    ]
RUNS = [("kv-pool", ["workload.requests=2", "runner=light"]), ("pd-mooncake", HAND_OFF)]


def names_that_we_use():
    """Return each name of this release that we probe, and each that we patch."""
    spans = (each for module in tomllib.loads(upstream_names.FILE.read_text()).values() for each in module.items())
    names = {name for span, own in spans if span.endswith(RELEASE) for name in own}
    for file in (Path(ascendsim.__file__).parent / "guest").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and (place := PLACE_OF_THE_NAME.get(ast.unparse(node.func))) is not None:
                names.update(each.value for each in node.args[place:] if isinstance(each, ast.Constant))
    distinct = {name for name in names if isinstance(name, str) and "_" in name.strip("_")}
    return sorted({*IN_CI, *distinct} - NOT_ONLY_UPSTREAMS - {"__post_init__"})


def reports(ascend, vllm, runs):
    with ServerPool() as servers:
        for name, overrides in runs:
            yield replay(load(name, overrides=overrides), Options(str(ascend), str(vllm)), servers)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    target, folder = resolve(RELEASE, None, Cache()), tmp_path_factory.mktemp("renamed")
    return [shutil.copytree(tree.root, folder / tree.package) for tree in (target.ascend, target.vllm)]


@pytest.fixture(scope="module")
def sources(copies):
    return {file: file.read_bytes() for copy in copies for file in copy.rglob("*.py")}


@pytest.fixture(scope="module")
def digests(copies):
    before = list(reports(*copies, RUNS))
    assert [report.verdict for report in before] == ["pass", "pass"]
    return [report.digest for report in before]


@contextlib.contextmanager
def renamed(name, sources):
    word = re.compile(rb"\b%b\b" % name.encode())
    files = [file for file, text in sources.items() if name.encode() in text]
    for file in files:
        file.write_bytes(word.sub(name.encode() + b"_renamed", sources[file]))
    modules = {each for file in sources for each in (file, file.parent) if each.stem == name}
    moves = [(each, each.with_stem(f"{name}_renamed")) for each in sorted(modules, reverse=True)]
    for old, new in moves:
        old.rename(new)
    try:
        yield
    finally:
        for old, new in reversed(moves):
            new.rename(old)
        for file in files:
            file.write_bytes(sources[file])


def case(number, name):
    if name in IN_CI:
        return pytest.param(name, marks=pytest.mark.target(RELEASE, group="renames-0"))
    return pytest.param(name, marks=[pytest.mark.target(RELEASE, group=f"renames-{number % 2}"), pytest.mark.releases])


@pytest.mark.parametrize("name", [case(*each) for each in enumerate(names_that_we_use())])
def test_a_rename_gives_the_same_run_or_a_gap_that_names_it(request, copies, sources, name):
    passed = []
    with renamed(name, sources), contextlib.closing(reports(*copies, RUNS)) as made:
        for report in made:
            assert report.verdict in ("pass", "unsupported"), report.findings
            if report.unsupported:
                assert name in report.unsupported[0].what + (report.unsupported[0].traceback or "")
                return
            passed.append(report.digest)
    assert passed == request.getfixturevalue("digests")
