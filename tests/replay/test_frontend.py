"""The target's own API server and proxy, in the simulation."""

from pathlib import Path

import pytest
from outcomes import assert_passes, errors, on

from ascendsim import events
from ascendsim.targets.catalog import DEFAULT_TARGET

NEW, OLD = "0.35.0rc1", "0.26.0rc1"
REAL = "frontend=real"
RECOMPUTE = Path(__file__).parents[2] / "docs/findings/proxy-recompute.yaml"
OWN_PROXY = Path(__file__).parents[1] / "support/own_proxy.py"


@pytest.mark.target(DEFAULT_TARGET)
def test_an_abort_through_upstreams_proxy_costs_only_its_request(play):
    seen, stages = [], ("prefill", "decode")
    faults = f"faults={[{'kind': 'abort', 'request': number, 'during': stage} for number, stage in enumerate(stages)]}"
    report = play("pd-mooncake", REAL, faults, "workload.prompt=chat", runner="light", observers=(seen.append,))
    assert (report.verdict, report.metrics["completed"], report.metrics["failed"]) == ("pass", 6, 2)
    reused = {each.request for each in seen if isinstance(each, events.LegScheduled) and each.reused_tokens}
    assert reused >= set(range(2, 8))  # The proxy has given them ids of its own.


@pytest.mark.target(DEFAULT_TARGET)
def test_the_proxy_reaches_servers_that_listen_only_on_loopback(play):
    local = [f"instances.{name}.{key}" for name in ("prefill", "decode") for key in ("host=one", "args.host=127.0.0.1")]
    assert_passes(play("pd-mooncake", REAL, "workload.requests=1", *local, runner="light"), 1)


@pytest.mark.target(DEFAULT_TARGET)
def test_a_proxy_that_cuts_a_stream_or_repeats_a_token(play):
    arrivals = [{"input_tokens": 300, "output_tokens": count} for count in (4, 2, 3)]
    report = play("pd-mooncake", f"proxy_script={OWN_PROXY}", f"workload={ {'arrivals': arrivals} }", runner="light")
    found = {(each.code, each.details.request) for each in report.findings}
    assert (found, report.metrics["completed"]) == ({("no-finish-reason", 1), ("wrong-token-count", 2)}, 1)


@pytest.mark.releases
@pytest.mark.target(NEW)
@pytest.mark.parametrize(
    ("setting", "codes"),
    [("prompt=text", []), ("prompt=token-ids", ["no-finish-reason"]), ("stream=false", ["wrong-token-count"])],
)
def test_what_upstreams_proxy_makes_of_a_recomputed_request(play, setting, codes):
    assert [each.code for each in play(RECOMPUTE, f"workload.{setting}").findings] == codes


@pytest.mark.releases
@pytest.mark.parametrize(
    "name",
    [
        *(
            on(NEW, name)
            for name in ("single", "pd-mooncake", "kv-pool", "decode-bubble", "pool-consumer-load", "ec-both")
        ),
        on("0.13.0", "pd-mooncake"),
        on("0.12.0rc1", "pool-consumer-load"),
    ],
)
def test_both_frontends_give_the_same_verdict(play, name):
    stand_in, real = play(name), play(name, REAL)
    assert (real.verdict, errors(real)) == (stand_in.verdict, errors(stand_in))


@pytest.mark.releases
@pytest.mark.target("0.26.0rc1")  # On 0.35.0rc1 this connector gives wrong tokens. See docs/findings.md.
def test_the_layerwise_proxy_answers_its_metaserver(play):
    key = "args.kv-transfer-config.kv_connector=MooncakeLayerwiseConnector"
    assert_passes(play("pd-mooncake", REAL, *(f"instances.{side}.{key}" for side in ("prefill", "decode"))))


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize(("stream", "legs"), [(True, 1), (False, 2)])
def test_both_proxies_send_a_failed_leg_again_unless_it_is_a_stream(play, stream, legs):
    settings = "workload.requests=1", f"workload.stream={stream}", "faults=[{kind: transfer-error}]"
    for frontend in ("stand-in", "real"):
        seen = []
        play("pd-mooncake", f"frontend={frontend}", *settings, runner="light", observers=(seen.append,))
        sent = [each.instance for each in seen if isinstance(each, events.LegSubmitted) and each.request == 0]
        assert sent == ["prefill", *["decode"] * legs], frontend
