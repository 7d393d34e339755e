import pytest
from runtime import environment, script


@pytest.mark.target("0.26.0rc1", group="cli")
def test_the_device_takes_and_rejects_the_same_ops_as_the_cpu(target):
    assert script("device_ops.py", environment(target)) == []
