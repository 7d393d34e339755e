import pytest

from ascendsim.preflight.building import build
from ascendsim.preflight.sources import read_launches


@pytest.fixture
def plan(write):
    def plan(*texts, suffix="sh", given=None, model=None, deployment=None, **options):
        paths = [write(text, f"s{index}.{suffix}") for index, text in enumerate(texts)]
        return build(read_launches(paths, given or {}, deployment), model, (), **options)

    return plan
