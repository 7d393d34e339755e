"""Each connector's documented configuration, as a cell of the built-in matrix."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from clusters import alone
from outcomes import assert_passes, errors, on

from ascendsim.targets.catalog import DEFAULT_TARGET

STORE = "AscendStoreConnector/kv_both/backend={},mode={},load=default"
OLD, NEW = "0.26.0rc1", "0.35.0rc1"
PUSHED = "ECMooncakeConnector/ec_consumer/layout=e-pd"
DOCUMENTED = [
    *(on(OLD, STORE.format("memcache", mode)) for mode in ("async", "layerwise")),
    on(OLD, "MooncakeHybridConnector/kv_producer"),
    on(OLD, "MooncakeLayerwiseConnector/kv_consumer/tp=2to1"),
    on(OLD, "MultiConnector/kv_consumer/transfer=v1"),
    on(OLD, "SimpleCPUOffloadConnector/kv_both"),
    on(OLD, "RecomputeCPUOffloadConnector/kv_consumer/scheduling=sync"),
    on(OLD, "ECExampleConnector/ec_consumer/layout=e-p-d"),
    on(NEW, STORE.format("mooncake", "layerwise")),
    on(NEW, "MooncakeConnectorV2/kv_consumer/mode=pull,tp=2to1"),
    on(NEW, "MooncakeConnectorV2/kv_consumer/mode=push,tp=1to1"),
    on(NEW, "OffloadingConnector/kv_both/spec=cpu"),
    on(NEW, "ECExampleConnector/ec_consumer/layout=e-pd"),
    on(NEW, PUSHED),
]


@pytest.mark.parametrize("runner", ["real", "light"])
@pytest.mark.parametrize("name", DOCUMENTED)
def test_it_passes(cells, name, runner):
    assert_passes(cells(name, runner=runner)[name])


@pytest.mark.parametrize(
    ("name", "mock"),
    [
        on(OLD, "MooncakeLayerwiseConnector/kv_consumer/tp=2to1", "transfer=own_mocks:CopiesNothing"),
        on(OLD, STORE.format("memcache", "layerwise"), "store=own_mocks:ScramblingStore"),
        on(NEW, STORE.format("mooncake", "layerwise"), "store=own_mocks:ScramblingStore"),
        on(NEW, "MooncakeConnectorV2/kv_consumer/mode=push,tp=1to1", "transfer=own_mocks:CopiesNothing"),
        on(NEW, PUSHED, "transfer=own_mocks:CopiesNothing"),
    ],
)
def test_it_passes_only_because_its_kv_arrives(cells, name, mock):
    assert set(errors(cells(name, overrides=[f"mocks.{mock}"])[name])) == {"wrong-kv"}


@pytest.mark.target(NEW)
def test_each_data_parallel_rank_offloads_for_itself(cells):
    overrides = [
        "model=moe-tiny",
        "instances.server.args.data-parallel-size=2",
        "instances.server.args.enforce-eager=true",
    ]
    [report] = cells("OffloadingConnector/kv_both/spec=cpu", overrides=overrides).values()
    assert (report.verdict, report.findings) == ("pass", [])


@pytest.mark.target(DEFAULT_TARGET)
def test_an_answer_may_end_where_an_image_has_filled_the_context(run):
    server = {"args": {"max-model-len": 256, "enforce-eager": True}}
    workload = {"requests": 1, "images": 1, "input_tokens": 120, "output_tokens": 130}
    assert_passes(run({"version": 1, "model": "qwen3-vl-tiny", "instances": {"server": server}, "workload": workload}))


@pytest.mark.target(DEFAULT_TARGET)
def test_an_embedding_that_is_not_found_is_no_reuse(cells):
    elsewhere = "instances.server.args.ec-transfer-config.ec_connector_extra_config.shared_storage_path=/elsewhere"
    [report] = cells("ECExampleConnector/ec_consumer/layout=e-pd", overrides=[elsewhere]).values()
    assert errors(report) == ["no-reuse"]


@pytest.mark.target(NEW)
@pytest.mark.parametrize(
    ("override", "verdict", "failed"),
    [
        ("instances.server.args.data-parallel-size=2", "pass", set()),
        ("instances.server.host=node7", "fail", {"address", "request-error"}),
        ("frontend=real", "unsupported", set()),
    ],
    ids=["each-rank", "loopback-of-another-host", "proxy-without-the-flag"],
)
def test_an_encoder_pushes_to_the_rank_that_gets_the_request(cells, override, verdict, failed):
    report = cells(PUSHED, overrides=[override])[PUSHED]
    assert (report.verdict, {each.check for each in report.findings if each.severity == "error"}) == (verdict, failed)


@pytest.mark.releases
@pytest.mark.target(NEW)
def test_a_proxy_of_ones_own_is_told_where_the_encoder_pushes(cells, tmp_path):
    proxy = tmp_path / "proxy.py"
    proxy.write_text('import sys\nraise RuntimeError(sys.argv[sys.argv.index("--ec-consumer-zmq-addrs") + 1])\n')
    report = cells(PUSHED, overrides=[f"proxy_script={proxy}"])[PUSHED]
    assert "tcp://127.0.0.1:36100" in report.findings[0].message


@pytest.mark.target("0.26.0rc1")
@pytest.mark.parametrize("runner", ["real", "light"])
def test_another_images_embedding_changes_the_tokens(cells, runner):
    config = "instances.server.args.ec-transfer-config"
    swap = f"{config}.ec_connector=MixesImagesUp", f"{config}.ec_connector_module_path=own_ec_connector"
    [report] = cells("ECExampleConnector/ec_consumer/layout=e-pd", overrides=swap, runner=runner).values()
    assert errors(report) == ["wrong-kv"]


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize("name", ["Mended", "Faulty"])
def test_a_role_bug_in_a_connector_of_ones_own_is_caught(cells, write, name):
    recipes = write(f"{name}:\n  medium: pool\n  config: {{kv_connector_module_path: own_connector}}\n")
    reports = cells(f"{name}/*", recipes=recipes, runner="real")
    failed = {report.values["role"]: set(errors(report)) for report in reports.values() if report.verdict != "pass"}
    assert len(reports) == 3
    assert failed == ({} if name == "Mended" else {"kv_producer": {"wrong-kv"}, "kv_both": {"wrong-kv"}})


@pytest.mark.target(DEFAULT_TARGET)
def test_its_crash_is_a_finding_at_its_own_line(cells, write):
    recipes = write("Crashing: {config: {kv_connector_module_path: own_connector}}")
    report = cells("Crashing/kv_consumer", recipes=recipes)["Crashing/kv_consumer"]
    assert {(each.check, each.where.split(":")[0]) for each in report.findings} == {("crash", "own_connector.py")}


@pytest.mark.target(DEFAULT_TARGET)
def test_its_own_http_server_answers(run):
    config = {"kv_connector": "Serving", "kv_connector_module_path": "own_connector", "kv_role": "kv_consumer"}
    report = run(alone({"kv-transfer-config": config}, runner="light"))
    assert_passes(report)
    assert "tcp://0.0.0.0:9100" in [row.address for row in report.sockets]


@pytest.mark.target(DEFAULT_TARGET)
def test_cells_side_by_side_give_the_same_digests(cells):
    pattern = "MooncakeConnectorV1/kv_[pc]*/tp=1to1", "ECExampleConnector/ec_both*"
    alone, together = ({name: r.digest for name, r in cells(*pattern, jobs=jobs).items()} for jobs in (1, 3))
    assert alone == together


@pytest.mark.releases
@pytest.mark.parametrize("_", [on(OLD), on(NEW)])
def test_every_cell_that_fails_is_in_the_findings_page(cells, target, _):
    page = (Path(__file__).parents[2] / "docs/findings.md").read_text()
    patterns, every = re.findall(rf"--target {target} --cell '(.+?)'", page), cells("*", jobs=2)
    assert len(every) >= 60
    assert {name for name, report in every.items() if report.verdict == "fail"} == {
        name for name in every if any(fnmatchcase(name, pattern) for pattern in patterns)
    }
