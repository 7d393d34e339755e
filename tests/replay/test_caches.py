"""Each kind of cache, on the real runner: alone, handed over, through a pool, and with a segment lost."""

import json

import own_mocks
import pytest
from clusters import alone, split
from outcomes import assert_passes, errors, finding, on

from ascendsim.matrix.caches import CACHES

NEW, OLDER = "0.35.0rc1", ("0.23.0", "0.26.0rc1")
FEW = {"runner": "real", "device": "a3", "workload": {"requests": 2, "input_tokens": 300, "output_tokens": 6}}
EAGER = {"enforce-eager": True}
MTP = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 2}}


def each_kind(*, in_ci):
    return pytest.mark.parametrize(
        "kind", [on(release, kind, slow=release != NEW or not in_ci) for release in (NEW, *OLDER) for kind in CACHES]
    )


def connector_for(kind, target):
    if target == NEW:
        return "MooncakeConnectorV2"
    return "MooncakeHybridConnector" if kind == "compressed" else "MooncakeConnectorV1"


@each_kind(in_ci=False)
def test_it_serves_alone_with_graphs(run, kind):
    graphs = {"compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY"}}
    assert_passes(run(alone(CACHES[kind].args | graphs, model=CACHES[kind].model, **FEW)), 2)


@each_kind(in_ci=False)
def test_it_is_handed_over(run, kind, target):
    args = CACHES[kind].args | EAGER
    assert_passes(run(split(args, args, connector=connector_for(kind, target), model=CACHES[kind].model, **FEW)), 2)


@pytest.mark.releases
@each_kind(in_ci=True)
def test_it_is_handed_to_fewer_ranks(run, kind, target):
    decode = CACHES[kind].args | EAGER
    prefill = decode | {"tensor-parallel-size": 2 * decode.get("tensor-parallel-size", 1)}
    scenario = split(prefill, decode, connector=connector_for(kind, target), model=CACHES[kind].model, **FEW)
    assert_passes(run(scenario), 2)


@each_kind(in_ci=False)
def test_it_passes_through_a_pool_only_because_its_kv_arrives(cells, kind):
    name = f"AscendStoreConnector/kv_both/cache={kind}"
    assert_passes(cells(name, runner="real")[name])
    assert set(errors(cells(name, overrides=["mocks.store=own_mocks:ScramblingStore"])[name])) == {"wrong-kv"}


@pytest.fixture
def lose_a_segment(run, monkeypatch):
    """Loses a segment of the layers whose names have a word. Gives the finding, and checks the place that it names."""

    def lose_a_segment(kind, word, more=None):
        layouts = {}

        def note(line):
            if " decode0/" in line and "LAYOUT" in line and ("worker0" in line or "/engine]" in line):
                layouts.update([json.loads(line.partition("LAYOUT")[2])])

        def in_such_a_layer(address):
            spans = (span for layer, tensors in layouts.items() if word in layer for span in tensors if span)
            return any(address in range(start, end, step) for start, end, step, _ in spans)

        monkeypatch.setattr(own_mocks.DropsASegment, "chooses", in_such_a_layer)
        monkeypatch.setattr(own_mocks.DropsASegment, "dropped", None)
        args = CACHES[kind].args | EAGER | (more or {})
        scenario = split(args, args, connector="TellingConnectorV2", model=CACHES[kind].model, **FEW)
        for instance in scenario["instances"].values():
            instance["args"]["kv-transfer-config"]["kv_connector_module_path"] = "telling_connector"
        found = finding(run(scenario, "mocks.transfer=own_mocks:DropsASegment", log=note), "wrong-kv")
        misread, dropped = found.details.misread, own_mocks.DropsASegment.dropped
        start, _, step, extent = layouts[misread.layer][misread.tensor]
        named = start + misread.block * step
        assert named < dropped.stop and dropped.start < named + extent, found.message
        assert (found.details.misread_in, misread.found) == ("decode0", "never-written")
        assert f"block {misread.block} of {misread.layer}" in found.message
        return found

    return lose_a_segment


@pytest.mark.target(NEW)
@pytest.mark.parametrize(
    ("kind", "word"),
    [
        ("latent", "layers.1."),
        ("sparse", "indexer"),
        ("compressed", "layers.2.self_attn.attn"),
        ("recurrent", "linear_attn"),
        ("window", "layers.0."),
    ],
)
def test_a_lost_segment_is_named_by_its_layer_and_block(lose_a_segment, kind, word):
    assert lose_a_segment(kind, word).code == "wrong-token"


@pytest.mark.target(NEW)
def test_a_drafters_lost_segment_is_named_too(lose_a_segment):
    found = lose_a_segment("latent", "layers.4.", MTP)
    assert (found.code, found.details.misread.is_draft) == ("wrong-draft", True)


@pytest.mark.releases
@pytest.mark.target("0.35.0rc1")
def test_a_state_whose_heads_are_sharded_over_pcp_is_handed_over(run):
    small = {"enforce-eager": True, "hf-overrides": {"n_routed_experts": 16}}
    top = {"model": "glm-5.3-flash", "device": "a3", "scale": "cut", "runner": "real"}
    scenario = split(small | {"prefill-context-parallel-size": 2}, small, connector="MooncakeConnectorV2", **top)
    assert_passes(run(scenario, "workload={requests: 1, input_tokens: 300, output_tokens: 2}"))


@pytest.mark.parametrize(
    "connector", [on(NEW, "MooncakeConnectorV2"), on("0.26.0rc1", "MooncakeConnectorV1", slow=True)]
)
def test_an_indexers_cache_that_each_dcp_rank_holds_whole_is_handed_over(run, connector):
    args = EAGER | {"tensor-parallel-size": 2, "decode-context-parallel-size": 2, "cp-kv-cache-interleave-size": 128}
    assert_passes(run(split(args, args, connector=connector, model=CACHES["sparse"].model, **FEW)), 2)
