import pytest
from outcomes import assert_passes

import ascendsim
from ascendsim.scenario.loading import bundled


@pytest.mark.npu
@pytest.mark.parametrize("name", [name for name in bundled() if not ascendsim.load(name).matrix])
def test_a_bundled_scenario_serves(name):
    report = ascendsim.run(name, backend="npu")
    if not (ascendsim.load(name).target and report.verdict == "refused"):  # it is written for another release
        assert_passes(report)
