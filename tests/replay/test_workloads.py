import pytest
from clusters import alone, split
from outcomes import assert_passes, errors, finding, on

from ascendsim import events

NEW = "0.35.0rc1"
EAGER = {"enforce-eager": True}
FEW = {"requests": 2, "input_tokens": 200, "output_tokens": 4}
KV_EVENTS = "instances.first.args.kv-events-config={enable_kv_cache_events: true}"


@pytest.mark.parametrize("_", [on(NEW), on("0.26.0rc1")])
def test_the_oracle_still_judges_random_sampling_with_logprobs(run, _):
    log, sampling = [], {"temperature": 0.8, "top_p": 0.9, "top_k": 5, "logprobs": 2, "n": 2}
    assert_passes(run(alone(EAGER, workload=FEW | {"sampling": sampling}), observers=(log.append,)), completed=4)
    assert sum(isinstance(each, events.TokensCompared) and each.request >= 0 for each in log) == 4


@pytest.mark.target(NEW)
def test_a_stop_token_ends_the_answer_but_not_the_hand_off(run):
    def answers(**sampling):
        log = []
        assert_passes(run(split({}, {}, workload=FEW | {"sampling": sampling}), observers=(log.append,)), completed=2)
        return {each.request: each.tokens for each in log if isinstance(each, events.RequestEnded)}

    whole = answers()
    stopped = answers(stop_token_ids=[whole[0][0], whole[1][2]])
    assert (stopped[0], stopped[1]) == (whole[0][:1], whole[1][:3])


@pytest.mark.target(NEW)
def test_a_priority_reaches_the_scheduler(run):
    log, workload = [], FEW | {"requests": 4, "sampling": {"priority": [0, 3, 2, 1]}}
    scenario = alone({"scheduling-policy": "priority", "max-num-seqs": 1}, workload=workload, runner="light")
    assert_passes(run(scenario, observers=(log.append,)))
    assert [each.request for each in log if isinstance(each, events.LegScheduled)][:4] == [0, 3, 2, 1]


@pytest.mark.target(NEW)
@pytest.mark.releases
def test_a_later_turn_must_load_the_earlier_prompt_from_the_pool(play):
    turns, log = ("workload={requests: 1, input_tokens: 400, turns: 2}", "runner=light"), []
    assert_passes(play("kv-pool", *turns, observers=(log.append,)), completed=2)
    assert [each.input_tokens for each in log if isinstance(each, events.RequestArrived)][:2] == [400, 816]
    report = play(
        "kv-pool",
        *turns,
        "instances.second.env.PYTHONHASHSEED=7",
        "instances.second.args.prefix-caching-hash-algo=sha256_cbor",
    )
    assert errors(report) == ["no-reuse"]
    assert finding(report, "no-reuse").details.expected_tokens == 384


@pytest.mark.parametrize("_", [on(NEW), on("0.23.0", slow=True)])
def test_kv_events_agree_with_a_cache_that_evicts_and_with_the_pool(play, _):
    log, small = [], ["instances.first.args.max-model-len=1024", "instances.first.args.num-gpu-blocks-override=10"]
    report = play("kv-pool", KV_EVENTS, *small, "workload.requests=10", runner="light", observers=(log.append,))
    assert_passes(report)
    [replayed] = (each for each in log if isinstance(each, events.KVEventsReplayed))
    assert replayed.elsewhere
