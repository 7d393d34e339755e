"""The space of configurations, without a run."""

import random
import shutil
from dataclasses import replace

import pytest
from outcomes import edit
from packaging.version import Version

from ascendsim.errors import ScenarioError
from ascendsim.matrix.registry import Registered
from ascendsim.search import mutations
from ascendsim.search.branches import Source
from ascendsim.search.corpus import Corpus, shipped_for
from ascendsim.search.scenarios import cell_of
from ascendsim.search.space import declared_kinds
from ascendsim.search.values import completed, connector_values, kinds_of, name_of, parsed
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import resolve
from ascendsim.targets.tree import Tree

pytestmark = pytest.mark.target(DEFAULT_TARGET)
HANDOFF = "MooncakeConnectorV1/kv_consumer/tp=1to1"


@pytest.fixture(scope="module")
def release():
    return resolve(DEFAULT_TARGET, None, Cache())


@pytest.fixture(scope="module")
def kinds(release):
    module = "vllm_ascend.distributed.kv_transfer."
    registered = [
        Registered("kv", "MooncakeConnectorV1", f"{module}kv_p2p.mooncake_connector"),
        Registered("kv", "MooncakeConnectorV2", f"{module}kv_p2p.mooncake.connector"),
        Registered("kv", "PreemptOffloadConnector", f"{module}kv_pool.kv_offload.preempt_offload.connector"),
        Registered("kv", "MooncakeLayerwiseConnector", f"{module}kv_p2p.mooncake_layerwise_connector"),
        Registered("kv", "AscendStoreConnector", f"{module}kv_pool.ascend_store.ascend_store_connector"),
        Registered("ec", "ECConnectorWithoutARecipe", "vllm_ascend.distributed.ec_transfer.new"),
    ]
    return kinds_of(dict(connector_values(release, registered))) | declared_kinds(release)


def test_each_listed_value_has_a_cell_whose_model_takes_its_workload(kinds):
    singles = list(mutations.singles(kinds))
    assert {item for each in singles for item in each.items()} == set(mutations.values_of(kinds, declared=False))
    scenarios = [cell_of(kinds, choice).scenario for choice in singles]
    assert {each.model for each in scenarios if each.workload.images} == {"qwen3-vl-tiny"}


def test_a_value_brings_what_it_needs_and_excludes_what_it_cannot_have(kinds):
    assert completed(kinds, {"scheduler": "balance"}) == {"cache": "experts", "parallel": "dp", "scheduler": "balance"}
    assert completed(kinds, {"cache": "dense", "drafts": "mtp"}) is None


def test_a_connector_is_told_the_sizes_of_both_sides(kinds):
    instances = cell_of(kinds, {"connector": HANDOFF, "parallel": "pp"}).scenario.instances
    assert ["pipeline-parallel-size" in each.args for each in instances.values()] == [True, False]
    assert instances["decode"].args["kv-transfer-config"]["kv_connector_extra_config"]["prefill"]["pp_size"] == 2


def test_a_pool_can_run_beside_prefills_own_connector(kinds):
    prefill, decode = cell_of(kinds, completed(kinds, {"transfer": "layerwise-pool"})).scenario.instances.values()
    children = prefill.args["kv-transfer-config"]["kv_connector_extra_config"]["connectors"]
    own = decode.args["kv-transfer-config"]["kv_connector"]
    assert [each["kv_connector"] for each in children] == [own, "AscendStoreConnector"]


@pytest.mark.parametrize(
    ("name", "hosts"),
    [(HANDOFF, 2), (f"{HANDOFF} hosts=shared", 1), ("parallel=tp", 1), ("parallel=tp hosts=split", 2)],
)
def test_instances_and_ranks_are_placed_on_hosts(kinds, name, hosts):
    assert len({each.host for each in cell_of(kinds, parsed(kinds, name)).scenario.instances.values()}) == hosts


def test_the_name_of_each_mutation_gives_the_same_cell_back(kinds):
    mutator = mutations.Mutator(kinds, rng := random.Random(0), mutations.values_of(kinds, declared=True))
    choices, invalid = list(mutations.singles(kinds)), 0
    for _ in range(60):
        choices.append(choice := mutator.mutated(*rng.choices(choices, k=2)) or {})
        assert parsed(kinds, name_of(choice)) == choice
        try:
            assert cell_of(kinds, choice).scenario == cell_of(kinds, choice).scenario
        except ScenarioError:
            invalid += 1
    assert invalid < 10


def test_a_new_setting_is_in_the_space_at_once(release, kinds, tmp_path):
    package = shutil.copytree(release.ascend.folder, tmp_path / "vllm_ascend")
    table = "env_variables: dict[str, Callable[[], Any]] = {\n"
    edit(package / "envs.py", table, table + '"VLLM_ASCEND_NEW": lambda: bool(int(os.getenv("VLLM_ASCEND_NEW", "0"))),')
    edit(package / "ascend_config.py", "    enable_cpu_binding:", "    new_key: bool = False\n    enable_cpu_binding:")
    (package / "distributed/new.py").write_text('extra_config.get("new_limit", 4)\nos.getenv("NEW_MODE", "0") == "1"')
    added = declared_kinds(replace(release, ascend=Tree(tmp_path, "vllm_ascend")))
    assert {kind: list(values)[1:] for kind, values in added.items() if kind not in kinds} == {
        "env.VLLM_ASCEND_NEW": ["1"],
        "env.NEW_MODE": ["1"],
        "config.new_key": ["true"],
        "extra.new_limit": ["8"],
    }


def test_the_shipped_corpus_knows_the_default_release(release):
    corpus, source = Corpus.load(shipped_for(release)), Source(release.ascend.root)
    branches = source.branches("vllm_ascend/worker/v2/model_runner.py")
    usual = corpus.entries["usual"]
    reached = {each.function for each in branches if corpus.mask([each.key]) & usual.reached}
    assert usual.serves
    assert {"NPUModelRunner.__init__", "NPUModelRunner.prepare_inputs"} <= reached
    assert reached < {each.function for each in branches}
    assert shipped_for(replace(release, vllm_version=Version("0.24.0"))).stem == "0.26.0rc1"
