import pytest
from outcomes import assert_passes, errors

from ascendsim import AscendsimError
from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET)


@pytest.mark.parametrize(
    ("mock", "metric"),
    [("runner=own_mocks:SlowRunner", "tpot"), ("device=own_mocks:SlowDevice", "tpot"),
     ("transport=own_mocks:SlowWire", "ttft")],
)  # fmt: skip
def test_a_slow_part_shows_in_the_metrics(play, mock, metric):
    plain, slow = play("pd-mooncake", runner="light"), play("pd-mooncake", f"mocks.{mock}", runner="light")
    assert_passes(slow)
    assert plain.metrics[f"mean_{metric}_ms"] < 200 < slow.metrics[f"mean_{metric}_ms"]


@pytest.mark.parametrize("runner", ["real", "light"])
def test_a_skipped_transfer_segment_gives_wrong_kv(play, runner):
    assert errors(play("pd-mooncake", "mocks.transfer=own_mocks:SkipsASegment", runner=runner)) == ["wrong-kv"]


def test_a_store_that_scrambles_values_gives_wrong_kv(play):
    assert set(errors(play("kv-pool", "mocks.store=own_mocks:ScramblingStore", runner="light"))) == {"wrong-kv"}


@pytest.mark.target("0.26.0rc1")
def test_a_wire_that_loses_everything_hangs_the_lookup(play):
    assert errors(play("kv-pool", "mocks.transport=own_mocks:CutWire", runner="light")) == ["hang"]


def test_a_racing_clock_makes_prefill_give_its_blocks_up_early(play):
    lines = []
    play("pd-mooncake", "mocks.clock=own_mocks:RacingClock", runner="light", log=lines.append)
    assert any("Force freed" in line for line in lines)


@pytest.mark.parametrize("mock", ["runner=own_mocks:BrokenRunner", "transport=own_mocks:BrokenWire", "store=os:Nil"])
def test_a_broken_mock_is_bad_input_and_no_finding(play, mock):
    with pytest.raises(AscendsimError, match=f"the {mock.partition('=')[0]} mock failed"):
        play("pd-mooncake", f"mocks.{mock}", runner="light")
