"""The suite, and what the gate makes of a change, without a run."""

import pytest

from ascendsim.gate import order, suite
from ascendsim.gate.change import FUNCTION, IMPORTED, LINE, UNTOUCHED, Change, file_change
from ascendsim.gate.scenarios import cell_of
from ascendsim.gate.values import connector_values, kinds_of, name_of
from ascendsim.matrix.registry import Registered
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import resolve

pytestmark = pytest.mark.target(DEFAULT_TARGET)
OLD = b"""LIMIT = 1
def one(x):
    'Add.'
    if x:
        return x + 1
    return 0
def two():
    return 2
"""


@pytest.fixture(scope="module")
def kinds():
    module = "vllm_ascend.distributed.kv_transfer."
    registered = [
        Registered("kv", "MooncakeConnectorV1", f"{module}kv_p2p.mooncake_connector"),
        Registered("kv", "AscendStoreConnector", f"{module}kv_pool.ascend_store.ascend_store_connector"),
        Registered("ec", "ECConnectorWithoutARecipe", "vllm_ascend.distributed.ec_transfer.new"),
    ]
    return kinds_of(dict(connector_values(resolve(DEFAULT_TARGET, None, Cache()), registered)))


def test_each_pair_of_values_that_go_together_is_in_a_cell(kinds):
    cells = suite.suite(kinds).values()
    covered = set().union(*(suite.pairs_in(kinds, choice) for choice in cells))
    assert covered == suite.possible_pairs(kinds).keys()
    assert (("cache", "recurrent"), ("drafts", "mtp")) in covered
    assert (("cache", "dense"), ("drafts", "mtp")) not in covered
    assert {family for (kind, family), _ in covered if kind == "connector"} >= {
        "none",
        "AscendStoreConnector/kv_producer",
    }
    assert all(cell_of(kinds, choice).scenario.faults for choice in cells if "faults" in choice)


def test_each_cell_has_a_model_that_takes_its_workload(kinds):
    scenarios = [cell_of(kinds, choice).scenario for choice in suite.suite(kinds).values()]
    assert {each.model for each in scenarios if each.workload.images} == {"qwen3-vl-tiny"}


def test_a_connector_is_told_the_sizes_of_both_sides(kinds):
    instances = cell_of(
        kinds, {"connector": "MooncakeConnectorV1/kv_consumer/tp=1to1", "parallel": "pp"}
    ).scenario.instances
    assert ["pipeline-parallel-size" in each.args for each in instances.values()] == [True, False]
    assert instances["decode"].args["kv-transfer-config"]["kv_connector_extra_config"]["prefill"]["pp_size"] == 2


def record(*ran):
    return {"a.py": bytes(2 if line in ran else 0 for line in range(10))}


@pytest.mark.parametrize(
    ("old", "new", "ran", "touched"),
    [
        (b"x + 1", b"x + 2", (4, 5), LINE),
        (b"x + 1", b"x + 2", (4, 6), FUNCTION),
        (b"x + 1", b"x + 2", (8,), UNTOUCHED),
        (b"LIMIT = 1", b"LIMIT = 2", (), IMPORTED),
        (b"def two()", b"def three()", (), IMPORTED),
    ],
)
def test_a_run_touches_a_change_only_where_it_can_be_affected(old, new, ran, touched):
    change = Change({"a.py": file_change(OLD, OLD.replace(old, new))}, ())
    assert change.touched(record(*ran), "base") == touched
    assert change.touched({"b.py": b"\2"}, "base") == UNTOUCHED
    assert change.unreached([record(*ran)]) == ({"a.py": [5]} if b"x" in old and touched != LINE else {})


def test_comments_and_docstrings_are_no_change():
    assert file_change(OLD, b"# More.\n" + OLD.replace(b"Add.", b"Add one.")) is None


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("eplb/core/worker.py", "eplb"),
        ("distributed/kv_transfer/kv_pool/ascend_store/pool_worker.py", "AscendStoreConnector"),
    ],
)
def test_the_first_cell_is_one_that_the_change_points_at(kinds, path, value):
    change = Change({f"vllm_ascend/{path}": file_change(OLD, OLD.replace(b"x + 1", b"x"))}, ())
    ordered = order.Order(kinds, order.hints_of(kinds, change))
    for name, choice in suite.suite(kinds).items():
        ordered.add(name, choice, None)
    assert value in str(next(ordered))


@pytest.mark.parametrize(
    ("titles", "values"),
    [
        (("Fix n-gram, ngram and EPLB on MRV2",), {"drafts": "ngram", "parallel": "eplb", "runner": "v2"}),
        (("Speed up shared expert streams",), {"parallel": "shared-experts"}),
        (("Tidy up",), {}),
        ((), {}),
    ],
)
def test_one_cell_has_the_values_that_the_titles_name(kinds, titles, values):
    change = Change({"vllm_ascend/utils.py": file_change(OLD, OLD.replace(b"x + 1", b"x"))}, (), titles)
    named = order.named(kinds, order.hints_of(kinds, change), change)
    assert {kind: name for kind, name in named.items() if kind != "cache"} == values


def test_a_first_cell_that_does_not_serve_is_next_tried_without_graphs(kinds):
    failed = {"drafts": "ngram", "runner": "v2"}
    eager, *others = suite.simpler(kinds, failed)
    assert (eager, others) == (failed | {"graphs": "eager"}, [{"runner": "v2"}, {"drafts": "ngram"}])
    ordered = order.Order(kinds, {}, failed)
    for choice in (*others, eager):
        ordered.add(name_of(choice), choice, None)
    ordered.replace(name_of(failed), name_of(eager))
    assert next(ordered) == eager
