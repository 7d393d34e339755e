"""What a check tells an operator beside its verdict."""

import json

import pytest
from command import ascendsim
from launch_scripts import DECODE, HOST, PREFILL

from ascendsim import events
from ascendsim.preflight.firewall import openings
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report

A, B = "192.0.2.1", "192.0.2.2"


def rows(made, *ranges):
    found = openings(made, blank_report(made.scenario, Options()), ranges)
    return {(*each.from_hosts, each.to_host, each.ports) for each in found}


def test_a_hand_off_between_hosts_needs_the_connectors_and_mooncakes_ports(plan):
    proxy = f"python proxy.py --host {A} --port 9000"
    reserved = events.PortsReserved(0, "prefill", 15000, 17000, "Mooncake's handshake")
    assert rows(plan(f"{HOST}{PREFILL}HCCL_IF_IP={B} {DECODE}{proxy}"), reserved) == {
        ("clients", A, "9000"),
        (A, B, "8101"),
        (B, A, "36000-36001"),
        (A, B, "36100-36101"),
        (B, A, "15000-17000"),
        (A, B, "15000-17000"),
    }
    assert rows(plan(f"{HOST}{PREFILL}{DECODE}{proxy}"), reserved) == {("clients", A, "9000")}


def test_the_ranks_of_a_group_need_hccls_ports(plan):
    serve = f"vllm serve qwen3-tiny -dp 2 --data-parallel-size-local 1 --data-parallel-address {A}"
    second = f"HCCL_IF_IP={B} HCCL_IF_BASE_PORT=50000 {serve} --headless --data-parallel-start-rank 1"
    assert rows(plan(HOST + serve, second)) == {
        ("clients", A, "8000"),
        (B, A, "29550"),
        (B, A, "60000-60031"),
        (A, B, "50000-50031"),
        (B, A, "any"),
        (A, B, "any"),
    }


@pytest.mark.releases
def test_an_upgrade_names_what_is_no_longer_read(write, tmp_path):
    script = write(
        "export VLLM_ASCEND_ENABLE_MLAPO=0 VLLM_ASCEND_ENABLE_FLASHCOMM1=0 OURS=1\nvllm serve qwen3-tiny", "s.sh"
    )
    options = "--target", "0.35.0rc1", "--against", "0.23.0", "--runner", "light", "--json", tmp_path / "r.json"
    assert ascendsim("check", script, *options).returncode == 0
    against = json.loads((tmp_path / "r.json").read_text())["against"]
    assert (against["verdict"], against["capacity"]["server"]["kv_tokens"] > 0) == ("pass", True)
    assert [(each["name"], each["script"][-2:]) for each in against["dropped"]] == [("VLLM_ASCEND_ENABLE_MLAPO", ":1")]
