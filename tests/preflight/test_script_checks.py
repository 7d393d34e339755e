"""What the scripts themselves show: who can reach whom, and which settings disagree."""

from dataclasses import replace

import pytest
from launch_scripts import POOL_CONFIG, pool, serve

from ascendsim.checks.hang import RequestStuck
from ascendsim.findings import Finding
from ascendsim.preflight.advice import advised
from ascendsim.preflight.script_checks import problems_of
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report

A, B = "192.0.2.1", "192.0.2.2"


def pair(prefill="", decode="", hosts=(A, B), to=(A, B), ports=(8100, 8101)):
    sides = serve(0, "kv_producer", flags=prefill), serve(1, "kv_consumer", flags=decode)
    servers = [f"HCCL_IF_IP={host} {side}" for host, side in zip(hosts, sides, strict=True)]
    lists = [f"--{side}-hosts {to[n]} --{side}-ports {ports[n]}" for n, side in enumerate(("prefiller", "decoder"))]
    return "".join(servers) + f"python proxy.py --host {A} --port 9000 {' '.join(lists)}\n"


def contained(script, *options):
    for each in options:
        script = script.replace(" vllm serve", f" docker run --privileged -e HCCL_IF_IP {each} image vllm  serve", 1)
    return script


def with_master(start, address=f"{A}:50088"):
    config = POOL_CONFIG.replace(f"{A}:50088", address)
    return f"export HCCL_IF_IP={A}\necho '{config}' > /srv/mooncake.json\n{start} &\n{pool(0)}", address


LOCAL = {"hosts": (A, A), "to": ("localhost", "127.0.0.1")}
PUBLISHED = {"hosts": (A, A), "to": (A, A), "ports": (1, 2)}
CASES = {
    "all is well": (pair(), []),
    "decode is on loopback": (pair(decode="--host 127.0.0.1"), [("unreachable", 3)]),
    "all is on loopback": (pair("--host localhost", "--host 127.0.0.1", **LOCAL), []),
    "localhost is another host": (pair(to=("localhost", "localhost")), [("unreachable", 5)]),
    "localhost has no such port": (pair(**LOCAL, ports=(8100, 8200)), [("proxy-no-server", 5)]),
    "a bind to one address is not on loopback": (pair(f"--host {A}", **LOCAL), [("unreachable", 5)]),
    "ports are published": (contained(pair(**PUBLISHED), "-p 1:8100", f"-p {A}:2:8101/tcp"), []),
    "a published port is wrong": (
        contained(pair(**PUBLISHED), "-p 1:8100", "-p 2:8000"),
        [("proxy-no-server", 5), ("not-published", 3)],
    ),
    "one port is published twice": (
        contained(pair(**PUBLISHED), "-p 1-2:8100-8101", "-p 2:8101"),
        [("port-taken", 3)],
    ),
    "a published port leads to loopback": (
        contained(f" {serve(0, None, flags='--host ::1')}", "-p 1:8100"),
        [("unreachable", 1)],
    ),
    "a bridge between hosts": (contained(pair(), "-p 8100:8100", "--net host"), [("unreachable", 1)]),
    "the hosts' networks": (contained(pair(), "--network=host", "--net host"), []),
    "the master is there": (with_master("mooncake_master --rpc_port=50088"), []),
    "the master has another port": (with_master("mooncake_master"), [("no-master", 3)]),
    "the master is on loopback": (
        with_master("mooncake_master -port 50088 --rpc_address 127.0.0.1"),
        [("unreachable", 3)],
    ),
    "the master is on another host": (with_master(f"ssh {B} mooncake_master --port 50088"), [("no-master", 3)]),
    "another team runs the master": (with_master("mooncake_master", "192.0.2.99:1"), []),
    "the master has the server's port": (with_master("mooncake_master --port 8100", f"{A}:8100"), [("port-taken", 3)]),
    "the model has two names": (pair("--served-model-name a"), [("settings-differ", 3)]),
    "the model has a common name": (pair("--served-model-name a b", "--served-model-name b"), []),
    "the model is mounted": (contained(f" {serve(0, None)}", "-v /srv:/models"), []),
    "the model is not mounted": (contained(f" {serve(0, None)}", "-v /models:/mnt"), [("not-mounted", 1)]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_slip_is_tied_to_its_line(plan, case):
    script, expected = CASES[case]
    script, master = script if isinstance(script, tuple) else (script, None)
    made = plan(script)
    report = blank_report(made.scenario, Options())
    report.pools.update({"server": [master]} if master else {})
    assert [(each.details.code, int(each.where.rpartition(":")[2])) for each in problems_of(made, report)] == expected


@pytest.mark.parametrize(("flags", "is_blamed"), [("", True), ("--host 127.0.0.1", False)])
def test_the_target_is_not_blamed_for_what_may_follow_from_a_slip(plan, flags, is_blamed):
    made = plan(pair(decode=flags))
    report = replace(blank_report(made.scenario, Options()), findings=[Finding.at(0, "prefill", RequestStuck(0, None))])
    assert advised(report, made).findings[-1].is_explained != is_blamed


IMAGE = "quay.io/ascend/vllm-ascend:v0.23.0"
RUN = f"docker run --privileged --name a -d {{}} {IMAGE}"
SERVE = "vllm serve /models/qwen3-tiny"


@pytest.mark.parametrize(
    ("script", "codes"),
    [
        (f"{RUN.format('-p 80:8000')} {SERVE}", []),
        (f"{RUN.format('-p 80:8001')} {SERVE}", ["not-published"]),
        (f"{RUN.format('-p 80:8001')} sleep infinity\ndocker exec a {SERVE}", []),
        (f"{RUN.format('-p 80:8001 --network n')} {SERVE}\ndocker run -d --network n -p 81:80 nginx", []),
        (f"{RUN.format('-v /srv:/models')} {SERVE}", []),
        (f"{RUN.format('-v /models:/mnt')} {SERVE}", ["not-mounted"]),
        (f"{RUN.format('-v /models:/mnt')} bash -c 'ln -s /mnt /models; {SERVE}'", []),
        (f"docker run --privileged -v /models:/mnt our-own-image {SERVE}", []),
    ],
)
def test_a_container_that_certainly_cannot_serve_is_an_error(plan, errors, script, codes):
    assert [code for code, _ in errors(plan(script))] == codes


@pytest.mark.parametrize(("proxy", "found"), [("load_balance_proxy_server_example", [("needs-tls", 3)]), ("proxy", [])])
def test_upstreams_proxy_cannot_call_a_server_with_tls(plan, errors, proxy, found):
    script = pair(decode="--ssl-certfile a.pem --ssl-keyfile b.pem").replace("proxy.py", f"{proxy}.py")
    assert errors(plan(script)) == found


@pytest.mark.parametrize(("name", "found"), [("a", []), ("b", [("settings-differ", 2)])])
def test_an_encoder_needs_the_name_that_the_other_servers_have(plan, errors, name, found):
    def server(role, name, port):
        config = f'''{{"ec_connector": "ECExampleConnector", "ec_role": "{role}"}}'''
        return f"vllm serve qwen3-vl-tiny --port {port} --served-model-name {name} --ec-transfer-config '{config}' &\n"

    assert errors(plan(server("ec_producer", "a", 8100) + server("ec_consumer", name, 8101))) == found
