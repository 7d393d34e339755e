import itertools

import pytest

from ascendsim.driver.proxy import plan_routes


@pytest.mark.parametrize(
    ("stages", "routes"),
    [
        ({"a": "all", "b": "all"}, ["a", "b", "a", "b"]),
        ({"p": "prefill", "q": "prefill", "d": "decode"}, ["pd", "qd", "pd", "qd"]),
        ({"p": "prefill", "a": "all"}, ["pa", "pa", "pa", "pa"]),
        ({"p": "prefill", "d": "decode", "a": "all"}, ["pd", "a", "pd", "a"]),
        ({"p": "prefill", "q": "prefill", "d": "decode", "e": "decode"}, ["pd", "qe", "pe", "qd"]),
        ({"d": "decode"}, ["d", "d", "d", "d"]),
    ],
)
def test_instances_of_a_stage_take_requests_in_turn(stages, routes):
    assert ["".join(route) for route in itertools.islice(plan_routes(stages), 4)] == routes
