"""Servers behind ssh, in containers, in compose files and in pods."""

import json

import pytest
from launch_scripts import DECODE, PREFILL

from ascendsim import AscendsimError

IMAGE = "registry.example/ascend/vllm-ascend:v0.23.0"
DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
CARDS = "--device=/dev/davinci{4,5}"
SERVE = "vllm serve /m/qwen3-tiny"


def only(made):
    [instance] = made.scenario.instances.values()
    return instance


def line_of(made, flag, name="server"):
    return int(made.servers[name].where(flag).rpartition(":")[2])


@pytest.mark.parametrize(
    "script",
    [
        f"docker run --rm --device /dev/davinci4 --device=/dev/davinci5:/dev/a -e A=1 {IMAGE} {SERVE} --port 1",
        f"export A=1 B=2\nsudo docker container run -dit -eA -e ASCEND_VISIBLE_DEVICES=4-5 {IMAGE} {SERVE} --port 1",
        f"podman run {CARDS} --entrypoint bash {IMAGE} -c 'A=1 {SERVE} --port 1'",
        f"echo A=1 > e\ndocker run --env-file e {CARDS} {IMAGE} --model qwen3-tiny --port 1",
        f"docker run -d --name c -e A=1 {CARDS} {IMAGE} sleep 9\ndocker exec -d c {SERVE} --port 1",
        f"docker run -di --name c {CARDS} {IMAGE}\ndocker exec -i c bash <<END\nA=1 {SERVE} --port 1\nEND",
        f"ssh -p 22 -o A=b root@node 'docker run -e A=1 {CARDS} {IMAGE} {SERVE} --port 1'",
    ],
)
def test_a_container_has_its_own_variables_devices_and_release(plan, script):
    made = plan(script)
    instance = only(made)
    assert (instance.args["port"], instance.env["A"], instance.env[DEVICES]) == ("1", "1", "4,5")
    assert (made.scenario.target, "B" in instance.env) == ("0.23.0", False)


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        (f"--device=/dev/davinci{{2,6,7}} -e {DEVICES}=2,1", "7,6"),
        (f"--device=/dev/davinci{{6,7}} -e {DEVICES}=6,7", ""),
        (f"--privileged --device /dev/davinci2 -e {DEVICES}=6,7", "6,7"),
        ("--device /dev/davinci_manager", ""),
        ("$(cat /etc/our_options) --rm", None),
        ("--device $DEVICE", None),
    ],
)
def test_a_container_counts_its_devices_from_zero(plan, options, visible):
    assert only(plan(f"docker run {options} {IMAGE} {SERVE}")).env[DEVICES] == visible


def test_only_the_hosts_network_is_shared(plan):
    def hosts(options):
        return {
            each.host for each in plan(f"docker run -d {options} {IMAGE} {SERVE}\n" * 2).scenario.instances.values()
        }

    assert (len(hosts("--privileged")), len(hosts("--privileged --net=host"))) == (2, 1)


def test_a_mount_leads_to_the_files_of_this_machine(plan, write):
    write(f"#!/bin/bash\n{SERVE} --config /work/c.yaml", "scripts/go.sh")
    write("max-num-seqs: 3", "scripts/c.yaml")
    made = plan(f"docker run --privileged -v $(pwd)/scripts:/work:ro {IMAGE} bash /work/go.sh")
    assert (only(made).args["max-num-seqs"], made.servers["server"].where()[-7:]) == (3, "go.sh:2")


def test_ssh_names_the_host_and_passes_no_variable_on(plan):
    script = f"export A=1\nssh -f me@192.0.2.1 <<'END'\n\n{PREFILL}END\nssh 192.0.2.2 bash /opt/s1.sh"
    made = plan(script, DECODE)
    found = [(each.host, each.env["VLLM_HOST_IP"], "A" in each.env) for each in made.scenario.instances.values()]
    assert found == [("192.0.2.1", "192.0.2.1", False), ("192.0.2.2", "192.0.2.2", False)]
    assert line_of(made, "kv-transfer-config", "prefill") == 5


def test_hosts_that_are_unset_variables_are_still_two(plan):
    made = plan(f"ssh $ONE {SERVE} &\nssh root@$TWO {SERVE}")
    assert [each.host for each in made.scenario.instances.values()] == ["$ONE", "$TWO"]


def test_images_of_two_releases_need_a_choice(plan):
    script = "".join(f"docker run -d {image} {SERVE}\n" for image in (f"{IMAGE}-a3", IMAGE.replace("23.0", "11.0rc1")))
    with pytest.raises(AscendsimError, match=r"s0.sh:2: .*0.23.0 and 0.11.0rc1(.|\n)*--target"):
        plan(script)
    made = plan(script, target="0.26.0rc1")
    assert (made.scenario.target, made.scenario.device) == (None, "a3")


COMPOSE = f"""\
x-base: &base
  image: {IMAGE}
  devices: ["/dev/davinci${{CARD:-2}}"]
services:
  cache: {{image: redis, command: --port 1}}
  debug: {{<<: *base, profiles: [debug], command: {SERVE}}}
  server:
    <<: *base
    environment: {{A: 0.10, B: yes, C: $$HOME, LENGTH: }}
    ports: ["8001:8000"]
    command: >
      {SERVE}
      --max-model-len ${{LENGTH}}
      --additional-config '{{"a": 1}}'
"""


@pytest.mark.parametrize("suffix", ["yaml", "txt"])
def test_a_compose_file(plan, write, suffix):
    write("LENGTH='512' # tokens\n", ".env")
    made = plan(COMPOSE, suffix=suffix)
    instance = only(made)
    assert instance.args == {"port": 8000, "max-model-len": "512", "additional-config": {"a": 1}}
    assert [instance.env[name] for name in ("A", "B", "C", "LENGTH", DEVICES)] == ["0.10", "yes", "$HOME", "512", "2"]
    assert (line_of(made, "max-model-len"), made.scenario.target) == (13, "0.23.0")


def test_a_script_gives_compose_its_variables(plan, write):
    write(COMPOSE, "compose.yaml")
    instance = only(plan("CARD=5 LENGTH=9 docker compose up -d"))
    assert (instance.env[DEVICES], instance.args["max-model-len"]) == ("5", "9")


def pod(container, volumes="[]"):
    return f"{{spec: {{containers: [{{name: c, image: '{IMAGE}', {container}}}], volumes: {volumes}}}}}"


POD = pod("command: [vllm, serve, qwen3-tiny], resources: {limits: {huawei.com/Ascend910: 2}}")


@pytest.mark.parametrize(
    ("kind", "spec", "count"),
    [
        ("Pod", POD[7:-1], 1),
        ("Deployment", f"{{replicas: 3, template: {POD}}}", 3),
        (
            "Job",
            f"{{tasks: [{{name: a, replicas: 2, template: {POD}}}, {{name: b, replicas: 0, template: {POD}}}]}}",
            2,
        ),
        (
            "AscendJob",
            f"{{replicaSpecs: {{Master: {{template: {POD}}}, Worker: {{replicas: 2, template: {POD}}}}}}}",
            3,
        ),
        ("LeaderWorkerSet", f"{{replicas: 2, leaderWorkerTemplate: {{size: 3, workerTemplate: {POD}}}}}", 6),
        (
            "ModelServing",
            f"{{roles: [{{replicas: 2, entryTemplate: {POD}, workerReplicas: 1, workerTemplate: {POD}}}]}}",
            4,
        ),
    ],
    ids=lambda value: value if str(value).isalpha() else "",
)
def test_each_pod_of_any_kind_is_a_host(plan, kind, spec, count):
    instances = plan(f"kind: {kind}\nmetadata: {{name: x}}\nspec: {spec}", suffix="yaml").scenario.instances.values()
    assert len({each.host for each in instances}) == len({each.env["VLLM_HOST_IP"] for each in instances}) == count
    assert {each.env[DEVICES] for each in instances} == {"0,1"}


CONFIG_MAP = f"""\
kind: ConfigMap
metadata: {{name: files}}
data:
  SEQS: "7"
  pool.json: '{{"a": 1}}'
  run.sh: |
    RANK=${{HOSTNAME##*-}}
    {SERVE} --seed $RANK \\
      --max-num-seqs $SEQS --port $1
"""
STATEFUL_SET = "kind: StatefulSet\nmetadata: {name: x}\nspec:\n  replicas: 2\n  template: " + pod(
    "command: [bash, /etc/x/run.sh, $(PORT)], envFrom: [configMapRef: {name: files}], "
    "env: [{name: PORT, value: 81}, {name: MOONCAKE_CONFIG_PATH, value: /etc/x/pool.json}, "
    "{name: HF_TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}], volumeMounts: [{name: v, mountPath: /etc/x}]",
    "[{name: v, configMap: {name: files}}]",
)


@pytest.mark.parametrize(
    ("texts", "suffix", "line"),
    [
        ((f"{CONFIG_MAP}---\n{STATEFUL_SET}\n---\n",), "yml", 9),
        ((STATEFUL_SET, CONFIG_MAP), "yaml", 9),
        ((f"# Source: a\n---\n{CONFIG_MAP}---\n{STATEFUL_SET}".replace("\n", "\r\n"),), "txt", 11),
        ((f"kubectl apply -f - <<'END'\n{CONFIG_MAP}---\n{STATEFUL_SET}\nEND",), "sh", 10),
    ],
)
def test_a_config_map_supplies_variables_scripts_and_the_pools_config(plan, texts, suffix, line):
    made = plan(*texts, suffix=suffix)
    second = made.scenario.instances["server2"]
    assert second.args == {"port": "81", "seed": "1", "max-num-seqs": "7"}
    assert (second.files, "HF_TOKEN" in second.env) == ({"/etc/x/pool.json": '{"a": 1}'}, False)
    assert line_of(made, "max-num-seqs", "server2") == line


def test_a_list_in_json(plan):
    container = {"image": IMAGE, "args": ["/m/qwen3-tiny", "--port", "1"]}
    listed = {"kind": "List", "items": [{"kind": "Pod", "spec": {"containers": [container]}}]}
    assert only(plan(json.dumps(listed, indent=1), suffix="json")).args["port"] == "1"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("kind: Deployment\nspec:\n  replicas: {{ .Values.count }}", r":3: .*Helm(.|\n)*helm template"),
        (f"kind: Deployment\nspec:\n  replicas: two\n  template: {POD}", ":3: replicas has to be a whole number"),
        (f"kind: Deployment\nspec:\n  replicas: 999999\n  template: {POD}", "over 1000"),
        ("services:\n  a:\n    scale: 999999\n    command: sleep", "over 4000 containers"),
        ("kind: Pod\nspec:\n  containers:\n    name: a", ":3: this containers has to be a list"),
        ("services:\n  a:\n    command: vllm serve 'a", r":3: .*\n.*quotes"),
        ("services:\n  a:\n    extends: b", r":3: .*\n.*docker compose config"),
        (f"services:\n  a:\n    command: {SERVE} --port ${{PORT:?}}", r":3: \$PORT cannot be known(.|\n)*--var PORT="),
        ("services:\n\ta: 1", ":2: this is not valid YAML"),
        ("services:\n  a:\n    network_mode: Host", r":3: .*\n.*'host'"),
        ("instances: {}", "ascendsim run"),
        ("- a", "neither a compose file"),
        ("", "nothing in it starts"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_refused_at_its_line(plan, text, problem):
    with pytest.raises(AscendsimError, match=problem):
        plan(text, suffix="yaml")
