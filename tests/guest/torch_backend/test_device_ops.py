import pytest
from runtime import environment, script

from ascendsim.targets.catalog import DEFAULT_TARGET


@pytest.mark.target(DEFAULT_TARGET, group="cli")
def test_the_device_takes_and_rejects_the_same_ops_as_the_cpu(target):
    assert script("device_ops.py", environment(target)) == []
