import pytest

from ascendsim import AscendsimError, load
from ascendsim.preflight.planning.building import build
from ascendsim.preflight.reading.sources import read_launches

HUGE = [
    "--data-parallel-size 100000000",
    "-dp 12345678901234567890",
    f"-tp {'9' * 5000}",
    "--tensor-parallel 1_000_000",
    "-pcp 4096",
    "--nnodes 99999",
    "-dp 4096 -tp 8",
    "--data-parallel-size 2 --data-parallel-rank 10000000000",
    "--max-model-len 2G",
    "--num-gpu-blocks-override 1000000000",
    "--cudagraph-capture-sizes 1 2 100000000",
    """--kv-transfer-config '{"kv_connector_extra_config": {"decode": {"dp_size": 100000000}}}'""",
    "--speculative-config.num_speculative_tokens 1000000",
]


@pytest.mark.parametrize("flags", HUGE, ids=lambda flags: flags[:40])
def test_a_huge_size_is_refused_with_its_line(write, flags):
    with pytest.raises(AscendsimError, match=r"yaml:3: .* past ascendsim's limit"):
        load(write(f"instances:\n  a:\n    args: >-\n      {flags}"))
    script = write(f"\nvllm serve qwen3-tiny \\\n  {flags}", "s.sh")
    with pytest.raises(AscendsimError, match=r"s\.sh:3: .* past ascendsim's limit"):
        build(read_launches([script], {}), None, ())


def test_an_override_is_refused_too():
    with pytest.raises(AscendsimError, match=r"--set .* limit of 4,096"):
        load("single", overrides=["instances.server.args.data-parallel-size=5000"])


def test_the_largest_real_deployments_are_allowed(write):
    flags = "-dp 384 -tp 16 --data-parallel-rank 383 --max-model-len 10M --max-num-seqs 4096 --port 60000"
    assert load(write(f"instances: {{a: {{args: {flags}}}}}")).instances["a"].args["data-parallel-size"] == "384"
