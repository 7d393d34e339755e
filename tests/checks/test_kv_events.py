import pytest

from ascendsim import events
from ascendsim.checks.kv_events import KVEventsCheck

ONE, TWO = "1" * 16, "2" * 16


def codes(replayed, keys, *others):
    check = KVEventsCheck()
    log = events.PoolJoined(0, "a", "pool"), *others, events.PoolListed(0, "pool", keys)
    for event in (*log, events.KVEventsReplayed(0, "a", "engine0", *replayed)):
        check.on(event)
    return [(each.code, getattr(each.details, "medium", None)) for each in check.findings()]


@pytest.mark.parametrize(
    ("replayed", "keys", "expected"),
    [
        (((), (), (ONE,)), (f"model@rank:0@{'f' * 48}{ONE}",), []),
        (((ONE,), (), ()), (), [("announced-not-held", "cache")]),
        (((), (ONE,), ()), (), [("held-not-announced", None)]),
        (((), (), (ONE, TWO)), (f"model@{ONE}@layer:0",), [("announced-not-held", "pool")]),
        (((), (), (ONE,)), (), [("announced-not-held", "pool")]),
        (((), (), (ONE,)), ("a key that names no hash",), []),
    ],
)
def test_events_must_agree_with_the_cache_and_the_pool(replayed, keys, expected):
    assert codes(replayed, keys) == expected


def test_a_pool_that_has_evicted_is_not_compared():
    assert codes(((), (), (ONE,)), (), events.PoolEvicted(0, "pool", 1)) == []
