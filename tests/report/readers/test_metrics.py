import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim import events
from ascendsim.report.readers.metrics import Metrics
from ascendsim.sim.kv.links import Link
from ascendsim.sim.world import World


@given(st.lists(st.integers(1000, 10**11), min_size=1))
def test_latencies_agree_with_numpy(gaps_ns):
    metrics, tokens = Metrics(), (0,) * (len(gaps_ns) + 1)
    metrics.on(events.RequestArrived(0, 0, 1, "", 0))
    metrics.on(events.RequestEnded(5 + sum(gaps_ns), 0, "a", "completed", tokens, 5, None, tuple(gaps_ns)))
    gaps_ms, result = np.array(gaps_ns) / 1e6, metrics.result()
    found = [result[key] for key in ("mean_tpot_ms", "median_itl_ms", "p99_itl_ms")]
    assert found == pytest.approx([gaps_ms.mean(), *np.percentile(gaps_ms, [50, 99])], rel=1e-3)


def test_transfers_share_a_link():
    world = World(0)
    link = Link(world)
    short, long = (world.env.process(link.carry(alone_ns)) for alone_ns in (100, 300))
    world.env.run(short)
    assert world.now_ns == 200
    world.env.run(long)
    assert world.now_ns == 400
