import pytest
from clusters import SMALL, alone, split
from outcomes import assert_passes, errors, on

from ascendsim.targets.catalog import DEFAULT_TARGET

DP, TP, PP = ({f"{kind}-parallel-size": 2} for kind in ("data", "tensor", "pipeline"))
EXPERTS = DP | {"enable-expert-parallel": True}
MTP = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 2}}
PRODUCTION = EXPERTS | MTP | {"quantization": "ascend"}
MOE = {"model": "deepseek-tiny", "runner": "light"}
both_releases = pytest.mark.parametrize("_", [on(DEFAULT_TARGET), on("0.26.0rc1", slow=True)])


def across_hosts(first, second):
    shared = SMALL | EXPERTS | {"data-parallel-address": "198.18.0.1", "data-parallel-rpc-port": 13389}
    return {"instances": {"a": {"args": shared | first}, "b": {"host": "node1", "args": shared | second}}, **MOE}


LOCAL = {"data-parallel-size-local": 1}
CLUSTERS = {
    "dense replicas": alone(DP),
    "a pipeline": alone(PP),
    "a pipeline that hands over": split(PP, {}),
    "two of each side": split({}, {}, copies=2),
    "experts, drafts and quantised weights": split(PRODUCTION | TP, PRODUCTION, **MOE),
    "a rank on each host": across_hosts({"data-parallel-rank": 0}, {"data-parallel-rank": 1}),
    "a headless rank": across_hosts(LOCAL, LOCAL | {"headless": True, "data-parallel-start-rank": 1}),
}


@both_releases
@pytest.mark.parametrize("name", CLUSTERS)
def test_it_serves(run, name, _):
    report = run(CLUSTERS[name])
    assert_passes(report)
    assert all(socket.messages for socket in report.sockets if socket.type == "HTTP")


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("name", ["a pipeline that hands over", "experts, drafts and quantised weights"])
def test_lost_kv_is_seen_there_too(run, name):
    assert set(errors(run(CLUSTERS[name], "mocks.transfer=own_mocks:SkipsASegment"))) == {"wrong-kv"}


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("asynchronous", [True, False])
def test_accepted_drafts_save_steps(run, asynchronous):
    scenario = alone(MTP | {"async-scheduling": asynchronous}, **MOE)
    never, always = (run(scenario, f"draft_acceptance={rate}") for rate in (0, 1))
    assert_passes(never)
    assert_passes(always)
    assert always.metrics["mean_tpot_ms"] < never.metrics["mean_tpot_ms"] / 2


@pytest.mark.target(DEFAULT_TARGET)
def test_ranks_that_step_together_die_together(run):
    report = run(CLUSTERS["a rank on each host"], "workload.rate=2", "faults=[{kind: kill, instance: b, at: 1}]")
    assert errors(report) == []
    assert report.metrics["failed"] > 4


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_a_full_size_mixture_of_experts_serves(run):
    assert_passes(run(alone(TP | {"enable-expert-parallel": True}, model="qwen3-30b-a3b", runner="light")))
