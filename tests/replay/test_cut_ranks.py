"""The ranks that a cut leaves out still claim their ports, ipc paths and devices."""

import json

import pytest
from outcomes import errors

from ascendsim import events, load
from ascendsim.replay.cut_ranks import CutRanks
from ascendsim.scenario.scale import cut_down

RANKS = 16


def server(kv_port, ranks=1, connector="MooncakeConnectorV1", extra=None, **more):
    sizes = {"prefill": {"dp_size": ranks, "tp_size": 1}, "decode": {"dp_size": 1, "tp_size": 1}}
    config = {"kv_connector": connector, "kv_role": "kv_producer", "kv_port": kv_port}
    config["kv_connector_extra_config"] = extra or sizes
    args = {"data-parallel-size": ranks, "max-model-len": 256, "kv-transfer-config": config}
    return {"args": args, **more}


@pytest.fixture
def judged(write):
    def judged(instances, binds):
        """Return the code and the address of each finding. Each bind has an instance, a process, a line, an address."""
        scenario = load(write(json.dumps({"instances": instances})))
        ranks = CutRanks(scenario, cut_down(scenario)[1])
        for number, (instance, process, line, address) in enumerate(binds):
            ranks.on(events.EndpointOpened(0, number, instance, process, "ROUTER", "bind", address, f"a.py:{line}"))
        findings, gaps = ranks.judge()
        assert not gaps
        return [(each.code, getattr(each.details, "address", "").rpartition(":")[2]) for each in findings]

    return judged


def ports(first, line=1, process=".worker0"):
    return [("wide", f"engine{rank}{process}", line, f"tcp://0.0.0.0:{first + rank}") for rank in (0, 1)]


@pytest.mark.parametrize(("port", "host", "clashes"), [(36015, "node0", 1), (36016, "node0", 0), (36015, "other", 0)])
def test_the_last_ranks_port_is_taken_on_its_own_host(judged, port, host, clashes):
    instances = {"wide": server(36000, RANKS), "small": server(port, host=host)}
    binds = [*ports(36000), ("small", "worker0", 1, f"tcp://0.0.0.0:{port}")]
    assert judged(instances, binds) == [("address-clash", str(port))] * clashes


@pytest.mark.parametrize(("port", "clashes"), [(36031, 1), (36032, 0)])
def test_a_band_of_ports_behind_another_moves_with_the_size(judged, port, clashes):
    instances = {"wide": server(36000, RANKS), "small": server(port)}
    binds = [*ports(36000), *ports(36002, line=2, process=""), ("small", "worker0", 1, f"tcp://0.0.0.0:{port}")]
    assert judged(instances, binds) == [("address-clash", str(port))] * clashes


@pytest.mark.parametrize(("number", "container", "clashes"), [(15, None, 1), (16, None, 0), (15, "own", 0)])
def test_an_ipc_path_that_counts_with_the_rank_is_claimed(judged, number, container, clashes):
    small = server(37000) | ({"container": container} if container else {})
    binds = [("wide", f"engine{rank}", 1, f"ipc:///tmp/lookup_{rank}") for rank in (0, 1)]
    binds.append(("small", "engine", 1, f"ipc:///tmp/lookup_{number}"))
    assert len(judged({"wide": server(36000, RANKS), "small": small}, binds)) == clashes


@pytest.mark.parametrize(("devices", "found"), [(RANKS, []), (RANKS - 1, [("no-device", "")])])
def test_each_rank_needs_a_device(judged, devices, found):
    env = {"ASCEND_RT_VISIBLE_DEVICES": ",".join(map(str, range(devices)))}
    assert judged({"wide": server(36000, RANKS, env=env)}, []) == found


@pytest.mark.target("0.35.0rc1")
def test_a_real_connectors_ports_are_followed_to_the_last_rank(run):
    instances = {"wide": server(36000, 14), "small": server(36013)}
    scenario = {"model": "moe-tiny", "device": "a3", "runner": "light", "instances": instances}
    report = run(scenario, "workload={requests: 1, input_tokens: 16, output_tokens: 1}")
    assert errors(report) == ["address"]
    assert report.findings[0].details.process == "engine13.worker0"
