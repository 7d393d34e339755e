"""A device is judged at its peak."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim import events as e
from ascendsim.checks.memory import MemoryCheck
from ascendsim.guest.npu.segments import Segments

GIB, MIB = 1 << 30, 1 << 20


def claim(instance="a", *, process="worker0", host="node0", device=0, largest=0.0, **parts):
    use = e.MemoryUse(**{f"{name}_bytes": int(size * GIB) for name, size in parts.items()})
    return e.DeviceClaimed(0, instance, process, host, device, 60 * GIB, use, int(largest * GIB), "runner.py:7")


def judged(*events):
    check = MemoryCheck()
    for event in events:
        check.on(event)
    return list(check.findings())


@pytest.mark.parametrize(
    ("parts", "severities"),
    [
        ({"weights": 20, "kv": 39, "activation": 1}, []),
        ({"weights": 61}, ["error"]),
        ({"weights": 20, "kv": 41}, ["error"]),
        ({"weights": 20, "kv": 39, "buffer": 2}, ["error"]),
        ({"weights": 20, "kv": 39, "activation": 2}, ["error"]),
        ({"weights": 20, "kv": 39.8, "graph": 1}, ["error"]),
        ({"weights": 20, "kv": 39.4, "graph": 1}, ["warning"]),  # Half of the graphs' memory is in doubt.
        ({"weights": 20, "kv": 40.1}, ["warning"]),
        ({"weights": 20, "kv": 39, "largest": 5}, ["warning"]),  # No step of the run was that large.
    ],
)
def test_one_instance_must_fit_its_device(parts, severities):
    assert [each.severity for each in judged(claim(**parts))] == severities


def test_the_finding_has_the_figures_of_the_peak_and_the_line_that_overflowed():
    [finding] = judged(claim(weights=20, kv=41), claim(weights=20, kv=41, graph=1, largest=2), claim(weights=20))
    details = finding.details
    assert (details.used_bytes, details.kv_bytes, details.graph_bytes) == (62 * GIB, 41 * GIB, GIB)
    assert (details.full_load_bytes, details.hbm_bytes, finding.where) == (64 * GIB, 60 * GIB, "runner.py:7")


def test_a_workers_claim_replaces_its_last_one():
    assert judged(claim(weights=40), claim(weights=40, kv=10)) == []


def test_the_workers_on_one_device_add_up_until_one_is_down():
    assert judged(claim("a", kv=40), claim("b", kv=40))[0].details.instances == ("a", "b")
    assert judged(claim(kv=40), claim(kv=40, process="worker1"))[0].details.instances == ("a",)
    assert judged(claim("a", kv=40), claim("b", kv=40, device=1), claim("c", kv=40, host="node1")) == []
    assert judged(claim("a", kv=40), e.InstanceDown(0, "a"), claim("b", kv=40)) == []


def test_containers_with_networks_of_their_own_share_their_machines_devices():
    launched = [e.InstanceLaunched(0, name, (), (), name, machine="big") for name in "ab"]
    [finding] = judged(*launched, claim("a", host="a", kv=40), claim("b", host="b", kv=40))
    assert finding.details.host == "big"


def test_the_ranks_of_an_instance_get_one_finding():
    [finding] = judged(*(claim(process=f"worker{rank}", device=rank, kv=61 + rank) for rank in range(4)))
    assert finding.details.device == 3


def test_a_small_tensor_strands_the_rest_of_a_large_segment():
    """Source: torch_npu's NPUCachingAllocator.cpp, which pads by 32 bytes and returns only whole segments."""
    segments = Segments()
    segments.give_back(segments.take(100 * MIB))
    assert segments.stranded_bytes() == 0
    segments.take(30 * MIB)
    segments.empty_cache()
    assert segments.stranded_bytes() == 72 * MIB - 512


@given(st.lists(st.integers(MIB + 1, 60 * MIB), max_size=20), st.randoms())
def test_blocks_never_overlap_and_nothing_stays_stranded_once_all_are_free(sizes, random):
    segments, held = Segments(), []
    for size in sizes:
        held.append(segments.take(size))
        assert held[-1].size > size
        assert all(each.start + each.size <= held[-1].start or sum(held[-1]) <= each.start for each in held[:-1])
        if random.random() < 0.4:
            segments.give_back(held.pop(random.randrange(len(held))))
    for block in held:
        segments.give_back(block)
    assert segments.stranded_bytes() == 0


def full_devices(report):
    return [each for each in report.findings if each.code == "device-full"]


@pytest.mark.target("0.35.0rc1")
@pytest.mark.releases
def test_a_cache_of_a_given_size_must_fit(run):
    def report(gib):
        server = {"args": f"--kv-cache-memory-bytes {gib * GIB} --max-model-len 1024"}
        return run(
            {"model": "qwen3-0.6b", "instances": {"server": server}, "workload": {"requests": 1}}, runner="light"
        )

    assert report(50).verdict == "pass"
    [finding] = full_devices(report(61))
    assert (finding.severity, finding.details.kv_bytes / GIB) == ("error", pytest.approx(61, rel=0.01))
    assert finding.where.startswith("vllm")


@pytest.mark.target("0.35.0rc1")
@pytest.mark.parametrize("runner", ["light", pytest.param("real", marks=pytest.mark.releases)])
def test_graphs_take_the_rest_after_the_cache_is_sized(run, runner):
    def report(flags):
        server = {"args": f"--gpu-memory-utilization 0.993 --max-model-len 2048 --max-num-batched-tokens 512 {flags}"}
        workload = {"requests": 1, "input_tokens": 1024, "output_tokens": 2}
        scenario = {"model": "qwen3-8b", "scale": "cut", "instances": {"server": server}, "workload": workload}
        return run(scenario, runner=runner)

    [finding] = full_devices(report("--max-num-seqs 32"))
    assert (finding.severity, finding.details.graph_bytes > 256 * MIB) == ("error", True)
    assert report("--max-num-seqs 32 --enforce-eager").verdict == "pass"
