from pathlib import Path

import pytest
from outcomes import errors

from ascendsim import Scenario
from ascendsim.fuzz.confirming import confirmed, stretched
from ascendsim.replay.options import Options
from ascendsim.report.comparing.backends import compared
from ascendsim.report.fuzz import Failure, FuzzReport

FINDINGS = Path(__file__).parents[2] / "docs/findings"


def test_short_pauses_grow_and_long_ones_stay():
    arrivals = [{"at": at, "input_tokens": 9, "output_tokens": 1} for at in (0, 0.01, 1.01, 91.01)]
    faults = [{"kind": "kill", "instance": "one", "at": 0.01}, {"kind": "store-error", "nth": 1}]
    scenario = Scenario.model_validate({"instances": {"one": {}}, "workload": {"arrivals": arrivals}, "faults": faults})
    slow = stretched(scenario, 100, 5)
    assert [each.at for each in slow.workload.arrivals] == pytest.approx([0, 1, 6, 96])
    assert (slow.faults[0].at, slow.faults[1]) == (1, scenario.faults[1])


@pytest.mark.cpu
@pytest.mark.target("0.35.0rc1", group="cpu-0.35.0rc1")
def test_a_failure_with_the_simulators_short_pauses_shows_on_slow_real_servers(play, write, target, servers_for):
    text = (FINDINGS / "pool-abort-keeps-bad-blocks.yaml").read_text()
    file = write(text.replace("at: 10,", "at: 0.014,").replace("at: 20,", "at: 0.035,"))
    failure = Failure(0, "wrong-kv", str(file), [0], 3, [], shrunk=True, confirmed=True, replay="")
    report = FuzzReport(**vars(play(file)), seeds=1, failures=[failure])
    [failure] = confirmed(report, Options(target, backend="cpu"), servers_for(target)).failures
    assert failure.replayed.shows, failure.replayed


@pytest.mark.cpu
@pytest.mark.target("0.35.0rc1", group="cpu-0.35.0rc1")
@pytest.mark.parametrize(
    "name", ["hybrid-failed-pull", "late-transfer", "pool-abort-keeps-bad-blocks", "pool-poisoned"]
)
def test_a_finding_under_faults_is_the_same_on_real_servers(name, play):
    real = play(file := FINDINGS / f"{name}.yaml", backend="cpu")
    assert (errors(real), compared(real, play(file)).comparison.differences) == (["wrong-kv"], [])
