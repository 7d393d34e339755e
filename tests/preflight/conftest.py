import pytest

from ascendsim.preflight.planning.building import build
from ascendsim.preflight.reading.sources import read_launches
from ascendsim.preflight.script_checks import problems_of
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report


@pytest.fixture
def plan(write):
    def plan(*texts, suffix="sh", given=None, model=None, deployment=None, **options):
        paths = [write(text, f"s{index}.{suffix}") for index, text in enumerate(texts)]
        return build(read_launches(paths, given or {}, deployment), model, (), **options)

    return plan


@pytest.fixture
def errors():
    def errors(made):
        """Return the code and the line of each error that the files themselves show."""
        found = problems_of(made, blank_report(made.scenario, Options()))
        return [(each.details.code, int(each.where.rpartition(":")[2])) for each in found if each.severity == "error"]

    return errors
