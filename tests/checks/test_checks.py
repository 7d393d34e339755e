"""Each check on a small event log, with the fault and without it."""

import pytest

from ascendsim import events as e
from ascendsim.checks import CHECKS
from ascendsim.findings import verdict_of

S = e.SECOND


def judge(*log):
    checks = [check() for check in CHECKS]
    for event in log:
        for check in checks:
            check.on(event)
    return [finding for check in checks for finding in check.findings()]


def names(*log):
    return [finding.check for finding in judge(*log)]


def up(name, loads=(), saves=()):
    return e.InstanceLaunched(0, name, loads, saves), e.InstanceReady(0, name, 128)


def crash(name, *, fatal=True, deliberate=False):
    return e.Crashed(0, name, "engine", "MainThread", fatal, deliberate, "f.py:1", "Error: boom")


def arrived(request=0, time_ns=0):
    return e.RequestArrived(time_ns, request, 600, "p", 384)


def ended(outcome="completed", tokens=(1, 2), request=0):
    return e.RequestEnded(0, request, "a", outcome, tokens, 0, "why")


def opened(mode, kind="REQ"):
    return e.EndpointOpened(0, 7, "a", "worker0", kind, mode, "tcp://h:1", "f.py:2")


def test_a_healthy_run_has_no_findings():
    assert not judge(*up("a"), arrived(), ended(), e.RestReached(0), e.BlocksCounted(0, "a", 0))


@pytest.mark.parametrize(("deliberate", "verdict"), [(True, "refused"), (False, "fail")])
def test_a_crash_before_ready_is_a_failed_start(deliberate, verdict):
    findings = judge(up("a")[0], crash("a", deliberate=deliberate))
    assert [(f.check, f.where) for f in findings] == [("start", "f.py:1")]
    assert verdict_of(findings, []) == verdict


def test_an_instance_that_never_gets_ready_fails_unless_a_gap_stopped_the_run():
    assert names(up("a")[0]) == ["start"]
    assert names(up("a")[0], e.GapHit(0, "a", None, "an op")) == []


def test_a_rank_that_only_went_down_with_its_partner_is_not_news():
    starting = up("a")[0], up("b")[0], crash("a")
    assert [finding.instance for finding in judge(*starting, e.InstanceDown(0, "b"))] == ["a"]
    assert [finding.instance for finding in judge(*starting)] == ["a", "b"]


def test_a_thread_that_dies_is_a_crash():
    assert names(*up("a"), crash("a", fatal=False)) == ["crash"]


def test_a_hang_points_at_the_blocked_line():
    [found] = judge(*up("a"), arrived(), e.ThreadBlocked(0, "a", "engine", "f.py:3"), ended("stuck"))
    assert (found.check, found.where) == ("hang", "f.py:3")


def test_an_error_is_excused_only_by_a_fault_or_a_reported_crash():
    assert names(*up("a"), arrived(), ended("error")) == ["request-error"]
    assert names(*up("a"), arrived(), e.RequestTouched(0, 0), ended("error")) == []
    assert names(*up("a"), arrived(), crash("a"), ended("error")) == ["crash"]


def test_rejections_matter_only_if_nothing_is_served():
    assert names(*up("a"), arrived(), ended("rejected")) == ["request-error"]
    assert names(*up("a"), arrived(), ended("rejected"), arrived(1), ended(request=1)) == []


def test_no_fault_excuses_a_wrong_token():
    touched = *up("a"), arrived(), e.RequestTouched(0, 0), ended("aborted")
    assert names(*touched, e.TokensCompared(0, 0, "a", (1, 3), (1, 2))) == ["wrong-kv"]
    assert names(*touched, e.TokensCompared(0, 0, "a", (1, 2), (1, 2))) == []


@pytest.mark.parametrize(
    ("token", "deviation", "wrong"), [(2, 0.05, False), (3, 0.05, False), (2, 0.2, True), (2, float("nan"), True)]
)
def test_with_real_numerics_the_log_probability_decides(token, deviation, wrong):
    assert names(*up("a"), e.TokensCompared(0, 0, "a", (1, token), (1, 2), (0.0, deviation), 0.1)) == (
        ["wrong-kv"] if wrong else []
    )


@pytest.mark.parametrize(
    ("counts", "cut_off", "found"),
    [
        ({0: 8, 1: 0}, False, []),
        ({0: 8, 240: 8, 500: 0}, False, ["leak"]),
        ({0: 8, 240: 8, 500: 0}, True, []),
        ({0: 8, 600: 8}, True, ["leak"]),
    ],
)
def test_blocks_must_be_freed_soon_or_by_a_time_out_if_the_peer_was_cut_off(counts, cut_off, found):
    counted = [e.BlocksCounted(seconds * S, "a", blocks) for seconds, blocks in counts.items()]
    assert names(*up("a"), *([e.HandoffCut(0, "a")] if cut_off else []), e.RestReached(0), *counted) == found


@pytest.mark.parametrize(("reused", "found"), [(512, []), (384, ["no-reuse"])])
def test_decode_must_load_the_whole_blocks_that_prefill_handed_over(reused, found):
    legs = e.LegSubmitted(0, 0, "p"), e.LegSubmitted(0, 0, "d", "p"), e.LegScheduled(0, 0, "d", reused)
    assert names(*up("p", saves=("handoff",)), *up("d", loads=("handoff",)), arrived(), *legs) == found


@pytest.mark.parametrize(
    ("between", "later_ns", "reused", "found"),
    [
        ([], S, 384, []),
        ([], S, 256, ["no-reuse"]),
        ([], 1000, 0, []),
        ([e.PoolEvicted(0, "m", 1)], S, 0, []),
        ([e.MoveStarted(0, "a", "pool-write", None, 1)], S, 0, []),
    ],
)
def test_a_pool_must_give_back_what_was_stored_in_time_and_kept(between, later_ns, reused, found):
    cluster = *up("a", saves=("pool",)), *up("b", loads=("pool",)), e.PoolJoined(0, "a", "m"), e.PoolJoined(0, "b", "m")
    first = arrived(), e.LegAnswered(0, 0, "a", (1,), "length")
    second = arrived(1, later_ns), e.LegSubmitted(later_ns, 1, "b"), e.LegScheduled(later_ns, 1, "b", reused)
    assert names(*cluster, *first, *between, *second) == found


@pytest.mark.parametrize(
    ("has_stepped", "saves", "found"), [(True, (), ["no-reuse"]), (False, (), []), (True, ("pool",), [])]
)
def test_a_client_that_starts_lazily_must_join_the_pool_by_its_second_request(has_stepped, saves, found):
    cluster = *up("a", saves=("pool",)), *up("b", loads=("pool",), saves=saves), e.PoolJoined(0, "a", "m")
    first = arrived(), e.LegAnswered(0, 0, "a", (1,), "length"), *[e.StepRan(0, "b", 1, 1)] * has_stepped
    second = arrived(1, S), e.LegSubmitted(S, 1, "b"), e.LegScheduled(S, 1, "b", 0)
    assert names(*cluster, *first, *second) == found


def test_a_dialled_address_needs_a_listener_unless_its_peer_is_down():
    assert names(*up("a"), opened("connect")) == ["address"]
    assert names(*up("a"), opened("connect"), e.EndpointLinked(0, 7)) == []
    assert names(*up("a"), e.InstanceDown(0, "b"), opened("connect")) == []


def test_a_silent_socket_is_a_warning_once_its_instance_has_served():
    served = e.LegAnswered(0, 0, "a", (1,), "length"), e.RestReached(0)
    findings = judge(*up("a"), opened("bind"), *served)
    assert [(f.check, f.severity) for f in findings] == [("unused-socket", "warning")]
    assert verdict_of(findings, []) == "pass"
    assert names(*up("a"), opened("bind"), e.MessageCarried(0, 7), *served) == []
    assert names(*up("a"), opened("bind"), e.RestReached(0)) == []


@pytest.mark.parametrize(("loads", "found"), [(("encoder",), ["no-reuse"]), ((), [])])
def test_an_image_is_encoded_once_if_its_embedding_is_meant_to_be_loaded(loads, found):
    legs = e.LegSubmitted(0, 0, "b", None, "a"), e.ImageEncoded(0, 0, "b")
    assert names(*up("a", saves=("encoder",)), *up("b", loads=loads), arrived(), *legs) == found


@pytest.mark.parametrize(
    ("read", "served", "warned"),
    [("load_async", True, True), ("load_asnyc", True, False), ("load_async", False, False)],
)
def test_a_key_that_nothing_reads_is_a_warning_once_the_instance_has_served(read, served, warned):
    keys = e.KeyGiven(0, "a", "Store", "load_asnyc"), e.KeyRead(0, "a", "Store", read)
    found = judge(*up("a"), *keys, *([e.LegAnswered(0, 0, "a", (1,), "length")] if served else []))
    assert [("'load_async'" in each.message, each.severity) for each in found] == (
        [(True, "warning")] if warned else []
    )


@pytest.mark.parametrize(("host", "first", "found"), [("", 1, ["reserved-port"]), ("", 2, []), ("other", 1, [])])
def test_a_port_is_reserved_only_within_a_range_on_its_own_host(host, first, found):
    other = e.InstanceLaunched(0, "b", (), (), host), e.InstanceReady(0, "b", 128)
    assert names(*up("a"), *other, opened("bind"), e.PortsReserved(0, "b", first, 9, "Mooncake")) == found


def issued(rank, *calls, time_ns=0):
    return e.CollectivesIssued(time_ns, "a", rank, tuple(e.Collective("g", (0, 1), *call, "f.py:1") for call in calls))


REDUCE, SMALLER, GATHER = ("all_reduce", "8 x int8"), ("all_reduce", "4 x int8"), ("all_gather", "")


def test_ranks_may_issue_their_collectives_in_other_batches():
    assert not names(*up("a"), issued(0, REDUCE, GATHER), issued(1, REDUCE), issued(1, GATHER), e.RestReached(S))


@pytest.mark.parametrize("theirs", [(GATHER, REDUCE), (SMALLER, GATHER), (REDUCE,), (REDUCE, GATHER, GATHER)])
def test_another_collective_size_or_number_of_them_would_hang(theirs):
    assert names(*up("a"), issued(0, REDUCE, GATHER), issued(1, *theirs), e.RestReached(S)) == ["collective"]


def test_a_rank_that_was_killed_in_a_step_is_excused():
    assert not names(*up("a"), issued(0, REDUCE), e.InstanceDown(0, "a"), e.RestReached(S))
    assert names(*up("a"), issued(0, REDUCE), e.InstanceDown(300 * S, "a")) == ["collective"]


def misread(*, is_draft=False, found="never-written"):
    return e.KVMisread(0, "a", "worker0", 0, e.Misread(0, found, None, 0, 127, "layer.1", 0, 5, 0, is_draft))


def test_a_wrong_token_is_explained_by_the_first_misread_and_not_by_what_follows_from_it():
    [found] = judge(*up("a"), misread(found="spoilt"), misread(), e.TokensCompared(0, 0, "a", (3,), (2,)))
    assert "block 5 of layer.1 (tensor 0, head 0, positions 0-127) was never written" in found.message


def test_a_misread_counts_only_if_its_step_is_kept():
    right = e.TokensCompared(0, 0, "a", (2,), (2,))
    assert [found.code for found in judge(*up("a"), misread(is_draft=True), right)] == ["wrong-draft"]
    assert not judge(*up("a"), misread(), right)
    assert not judge(*up("a"), misread(is_draft=True), e.KVRecomputed(0, "a", "worker0", 0, True), right)


@pytest.mark.parametrize(
    ("kind", "writes", "is_draft", "shared", "severity"),
    [
        ("transfer", (True, False), True, True, "warning"),
        ("transfer", (False, True), True, True, "warning"),
        ("transfer", (True, True), True, False, "warning"),
        ("transfer", (True, True), True, True, "error"),
        ("transfer", (True, False), False, False, "error"),
        ("streams", (True, False), True, False, "error"),
    ],
)
def test_only_a_race_that_can_spoil_nothing_but_drafts_is_a_warning(kind, writes, is_draft, shared, severity):
    touches = e.Touch("a kernel", writes[0], "a.py:1", is_draft), e.Touch("a transfer", writes[1], "b.py:1")
    assert [each.severity for each in judge(e.RaceFound(0, "a", "worker", kind, *touches, e.Memory(), shared))] == [
        severity
    ]


def test_so_is_a_race_between_a_drafter_and_a_copy_of_kv():
    touches = e.Touch("a kernel", False, "a.py:1", True), e.Touch("a copy", True, "b.py:1")
    [race] = judge(
        e.RaceFound(0, "a", "worker", "streams", *touches, e.Memory("the KV cache of layer.4", "kv-cache"), False)
    )
    assert race.severity == "warning"


def test_a_headless_node_that_ends_while_its_head_starts_has_failed_to_start():
    node = e.InstanceLaunched(0, "node", (), (), is_headless=True), e.InstanceReady(0, "node", 128)
    launched, ready = up("head")
    assert names(launched, *node, crash("node"), ready) == ["start"]
    assert names(launched, *node, ready, crash("node")) == ["crash"]
