import pytest

from ascendsim.replay.options import Options
from ascendsim.targets.catalog import DEFAULT_TARGET

_RELEASE = DEFAULT_TARGET
_SIM = pytest.mark.target(_RELEASE)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(Options(_RELEASE, runner="real"), id="sim-real", marks=_SIM),
        pytest.param(Options(_RELEASE, runner="light"), id="sim-light", marks=_SIM),
        pytest.param(
            Options(_RELEASE, backend="cpu"), id="cpu", marks=[pytest.mark.cpu, pytest.mark.target(_RELEASE, group="c")]
        ),
        pytest.param(Options("installed", backend="npu"), id="npu", marks=pytest.mark.npu),
    ],
)
def options(request):
    return request.param
