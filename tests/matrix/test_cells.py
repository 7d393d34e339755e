import pytest
from command import ascendsim

from ascendsim import AscendsimError, load
from ascendsim.matrix.cells import own_cells
from ascendsim.matrix.registry import Registered
from ascendsim.matrix.roles import role_cells
from ascendsim.scenario.loading import load_recipes

TWO = "instances: {a: {}, b: {}}\nmatrix:\n"


class Knowing(set):
    def has(self, connector, word):
        return word in self

    def knows(self, connector):
        return True


def built_in(name, *words, own=None):
    return {cell: data for cell, _, data in role_cells([Registered("kv", name, "m")], own or {}, Knowing(words))}


def test_the_cells_are_the_product_and_each_keeps_its_own_values(write):
    cells = own_cells(load(write(TWO + "  instances.a.args.x: [1, 2]\n  instances.b.args.x: [{k: 'on'}]\n")))
    assert [cell.name for cell in cells] == ['a.x=1,b.x={"k":"on"}', 'a.x=2,b.x={"k":"on"}']
    assert [cell.scenario.instances["a"].args for cell in cells] == [{"x": 1}, {"x": 2}]
    assert cells[0].scenario.instances["b"].args == {"x": {"k": "on"}}


def test_a_release_keeps_its_spelling(write):
    assert [cell.scenario.target for cell in own_cells(load(write(TWO + "  target: [0.10, 0.1]")))] == ["0.10", "0.1"]


@pytest.mark.parametrize(
    ("line", "words"),
    [("workload.request: [1]", "Did you mean 'requests'"), ("seed: [1, 1]", "twice"), ("seed: [x]", "seed cannot be")],
)
def test_a_bad_cell_is_named_by_its_line(write, line, words):
    with pytest.raises(AscendsimError, match=r"scenario\.yaml:3") as caught:
        own_cells(load(write(f"{TWO}  {line}")))
    assert words in str(caught.value)


def test_a_saved_cell_loads_as_it_was_and_replaces_no_edit(write, tmp_path):
    source = write(TWO + "  instances.a.env.X: ['on', 010]\n")
    saved = ascendsim("matrix", source, "--save", tmp_path / "cells").stdout.split()
    assert [load(file).instances["a"].env["X"] for file in saved] == ["on", "010"]
    write("mine", saved[0])
    assert ascendsim("matrix", source, "--save", tmp_path / "cells").returncode == 2
    assert (tmp_path / saved[0]).read_text() == "mine"


def test_a_connector_that_we_have_never_seen_gets_its_role_cells():
    assert list(built_in("New")) == ["New/kv_producer", "New/kv_consumer", "New/kv_both"]


@pytest.mark.parametrize(
    ("known", "key"),
    [(["consumer_is_to_load"], "consumer_is_to_load"), (["consumer_is_to_load", "enable_lookup"], "enable_lookup")],
)
def test_an_options_name_follows_the_target(known, key):
    cell = built_in("AscendStoreConnector", *known)[
        "AscendStoreConnector/kv_consumer/backend=mooncake,mode=sync,load=on"
    ]
    subject, peer = (cell["instances"][name]["args"]["kv-transfer-config"] for name in ("subject", "peer"))
    assert subject["kv_connector_extra_config"][key] is True
    assert key not in peer["kv_connector_extra_config"]


def test_an_option_that_the_target_lacks_has_no_cell():
    assert not [name for name in built_in("AscendStoreConnector") if "memcache" in name or "load=on" in name]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Mine:\n  medum: pool", "'medium'"),
        ("Mine:\n  medium: pol", "'pool'"),
        ("Mine:\n  workload: {request: 1}", "'requests'"),
    ],
)
def test_a_bad_recipe_is_named_by_its_line(write, text, words):
    with pytest.raises(AscendsimError, match=r"recipes\.yaml:2") as caught:
        load_recipes(write(text, "recipes.yaml"))
    assert words in caught.value.remedy


def test_each_documented_kind_of_cache_gets_one_cell_with_the_first_position_of_each_switch():
    cells = {name: data for name, data in built_in("MooncakeConnectorV2").items() if "cache=" in name}
    assert {data["model"] for data in cells.values()} == {
        "deepseek-tiny",
        "sparse-tiny",
        "compressed-tiny",
        "hybrid-tiny",
    }
    assert all(name.startswith("MooncakeConnectorV2/kv_consumer/cache=") for name in cells)
    assert "use_layerwise" not in str(cells)
