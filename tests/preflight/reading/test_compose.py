"""A compose file means what compose-spec says. The sections and files that the tests cite are its, or compose-go's."""

import json

import pytest
from launch_scripts import DECODE, PREFILL

from ascendsim import AscendsimError
from ascendsim.preflight.planning.building import build
from ascendsim.preflight.reading.sources import read_launches

IMAGE = "quay.io/ascend/vllm-ascend:v0.23.0"
DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
SERVE = "vllm serve /m/qwen3-tiny"


def service(name="a", keys="", command=SERVE):
    """Return a service on one line."""
    return f"  {name}: {{image: '{IMAGE}', command: {json.dumps(command)}, {keys}}}\n"


def project(*services, rest=""):
    return f"services:\n{''.join(services)}{rest}"


def only(made):
    [instance] = made.scenario.instances.values()
    return instance


def named(*paths):
    return build(read_launches(paths, {}), None, ())


COMPOSE = f"""\
x-base: &base
  image: {IMAGE}
  devices: ["/dev/davinci${{CARD:-2}}"]
services:
  cache: {{image: redis, command: --port 1, x-ours: 1}}
  debug: {{<<: *base, profiles: [debug], command: {SERVE} --port 2}}
  server:
    <<: *base
    environment: {{A: 0.10, B: yes, C: $$HOME, LENGTH: , D: True, E: "${{NONE:-${{CARD:+a}}b}}"}}
    ports: ["8001:8000", 22:22]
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
    assert [instance.env[name] for name in "ABCDE"] == ["0.1", "yes", "$HOME", "true", "b"]
    assert (instance.env["LENGTH"], instance.env[DEVICES], made.scenario.target) == ("512", "2", "0.23.0")
    assert made.servers["server"].where("max-model-len").endswith(":13")


def test_a_script_gives_compose_its_variables(plan, write):
    write(COMPOSE, "compose.yaml")
    instance = only(plan("CARD=5 LENGTH=9 docker compose up -d\nCARD=5 LENGTH=9 docker-compose up -d"))
    assert (instance.env[DEVICES], instance.args["max-model-len"]) == ("5", "9")


BASE = project(service(keys="environment: [A=1, B=1], devices: [/dev/davinci0], ports: ['1:8000']"))
OVERRIDE = project(f"  a:\n    environment: {{B: 2}}\n    devices: [/dev/davinci1]\n    command: {SERVE} --seed 7\n")


@pytest.mark.parametrize(
    "files",
    [
        ["up.sh"],
        ["both.sh"],
        ["compose.yaml"],
        ["compose.yaml", "compose.override.yaml"],
        ["compose.override.yaml", "compose.yaml"],
        ["compose.yaml", "other.yaml"],
        ["compose.yaml", "up.sh"],
    ],
    ids=" ".join,
)
def test_files_merge(write, tmp_path, files):
    """See "Merge and override", and WithDefaultConfigPath in cli/options.go."""
    write(BASE, "compose.yaml")
    write(OVERRIDE, "other.yaml" if {"other.yaml", "both.sh"} & {*files} else "compose.override.yaml")
    write("docker compose up", "up.sh")
    write("docker compose -f compose.yaml --file=other.yaml up", "both.sh")
    made = named(*(tmp_path / name for name in files))
    instance = only(made)
    assert (instance.env["A"], instance.env["B"], instance.env[DEVICES], instance.args["seed"]) == (
        "1",
        "2",
        "0,1",
        "7",
    )
    assert made.servers["server"].where("seed").endswith(("other.yaml:5", "override.yaml:5"))


def test_a_file_that_is_given_with_f_gets_no_override(plan, write):
    write(BASE, "compose.yaml")
    write(OVERRIDE, "compose.override.yaml")
    assert "seed" not in only(plan("docker compose -f compose.yaml up")).args


def test_whole_files_are_for_different_machines(plan):
    assert len({each.machine for each in plan(BASE, BASE, suffix="yaml").servers.values()}) == 2


def test_reset_and_override(plan):
    """See "Reset value" and "Replace value"."""
    later = project("  a:\n    environment: {A: !reset null}\n    devices: !override [/dev/davinci3]\n")
    instance = only(plan(BASE, later, suffix="yaml"))
    assert ("A" in instance.env, instance.env["B"], instance.env[DEVICES]) == (False, "1", "3")


def test_extends_and_include_keep_their_own_folders(plan, write):
    write(project(service("base", "env_file: own.env")), "parts/common/base.yaml")
    write("A=1", "parts/common/own.env")
    write("SEED=2", "parts/.env")
    write(project("  a: {extends: {file: common/base.yaml, service: base}, environment: [B=$SEED]}"), "parts/a.yaml")
    instance = only(plan("include: [parts/a.yaml]", suffix="yaml"))
    assert (instance.env["A"], instance.env["B"]) == ("1", "2")


@pytest.mark.parametrize(
    ("words", "ports"),
    [
        ("up -d", ["1", "2"]),
        ("--env-file other.env up", ["9", "2"]),
        ("--profile extra up", ["1", "2", "3"]),
        ("up -d a", ["1"]),
        ("up c --wait", ["2", "3"]),
        ("up --no-deps c", ["3"]),
        ("up --scale a=2 --scale b=0 -t 5", ["1", "1"]),
    ],
)
def test_the_command_chooses_what_starts(plan, write, words, ports):
    """See "Profiles", and WithEnvFiles in cli/options.go."""
    services = service("a", "", f"{SERVE} --port $PORT"), service("b", "", f"{SERVE} --port 2")
    write(project(*services, service("c", "profiles: [extra], depends_on: [b]", f"{SERVE} --port 3")), "compose.yaml")
    write("PORT=1", ".env")
    write("PORT=9", "other.env")
    assert [each.port for each in plan(f"docker compose {words}").servers.values()] == ports


def test_exec_runs_in_the_services_container(plan, write):
    write(project(service(keys="devices: [/dev/davinci3]", command="sleep 9")), "compose.yaml")
    assert only(plan(f"docker compose up -d\ndocker compose exec -T a {SERVE}")).env[DEVICES] == "3"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r'A="{\"a\": \"b\"}"', '{"a": "b"}'),
        ("A='one\ntwo' # comment", "one\ntwo"),
        ("B=1\r\nexport A = ${B}x$B # comment\r\n", "1x1"),
        ("A=a# b", "a# b"),
        (r"A='$B\t\''", "$B\\t'"),
        (r'A="\$B\t"', "$B\t"),
        ("A: ${B:-2}", "2"),
        ("\ufeffA=", ""),
        ("A", None),
    ],
)
def test_an_env_file(plan, write, text, value):
    """See "Env_file format"."""
    write(text, "e")
    assert (
        only(plan(project(service(keys="env_file: [e, {path: f, required: no}]")), suffix="yaml")).env.get("A") == value
    )


def pair(prefill="", decode="", proxy="", to=("p", "d"), ports=(8100, 8101)):
    sides = [side.replace("\\\n", "").partition(" ")[2].rstrip("&\n") for side in (PREFILL, DECODE)]
    lists = f"--prefiller-hosts {to[0]} --prefiller-ports {ports[0]} --decoder-hosts {to[1]} --decoder-ports {ports[1]}"
    front = service("proxy", proxy, f"python proxy.py --host 0.0.0.0 --port 9000 {lists}")
    return project(service("p", prefill, sides[0]), service("d", decode, sides[1]), front, rest="networks: {a: , b: }")


def published(first, second, ports=(1, 2)):
    return pair(f"ports: ['{first}']", f"ports: ['{second}']", "network_mode: host", ("localhost",) * 2, ports)


NETWORKS = {
    "the default network": (pair(), []),
    "a common network": (pair("networks: [a]", "networks: [a, b]", "networks: {a: }"), []),
    "the sides are apart": (pair("networks: [a]", "networks: [b]", "networks: [a, b]"), [("unreachable", 3)]),
    "the proxy is apart": (pair(proxy="networks: [a]"), [("unreachable", 2), ("unreachable", 3)]),
    "no network": (project(service(keys="network_mode: none")), [("unreachable", 2)]),
    "another service's network": (pair(decode="network_mode: 'service:p'", to=("p", "p")), []),
    "ports are published": (published("1:8100", "127.0.0.1:2:8101"), []),
    "one port twice": (pair("ports: ['1:8100']", "ports: [{published: 1, target: 8101}]"), [("port-taken", 3)]),
    "one port on two addresses": (pair("ports: ['192.0.2.1:1:8100']", "ports: ['192.0.2.2:1:8101']"), []),
    "one port for two protocols": (pair("ports: ['1:8100']", "ports: ['1:53/udp', '2:8101']"), []),
    "a range has room": (published("1-2:8100", "1-2:8101"), []),
    "a range is full": (project(service(keys="scale: 3, ports: ['1-2:8000']")), [("port-taken", 2)]),
    "only UDP": (project(service(keys="ports: ['1:8000/udp']")), [("unreachable", 2)]),
    "another address": (published("1:8100", "192.0.2.1:2:8101"), [("unreachable", 3)]),
}


@pytest.mark.parametrize("case", NETWORKS)
def test_networks_and_ports(plan, errors, case):
    """See "Networks", "network_mode" and "ports"."""
    text, expected = NETWORKS[case]
    assert errors(plan(text, suffix="yaml")) == expected


@pytest.mark.parametrize(("first", "count"), [("network_mode: host", 1), ("", 2)])
def test_a_service_has_the_network_of_the_one_that_it_names(plan, first, count):
    """See "network_mode"."""
    services = service("a", first), service("b", "network_mode: 'service:a'"), service("c", "network_mode: host")
    hosts = [each.host for each in plan(project(*services), suffix="yaml").scenario.instances.values()]
    assert (hosts[0], len({*hosts})) == (hosts[1], count)


@pytest.mark.parametrize(
    ("keys", "visible"),
    [
        ("devices: ['huawei.com/npu=3', 'ascend.com/npu=4']", "3,4"),
        ("devices: [huawei.com/npu=all]", None),
        ("devices: [vendor.com/rdma=1]", ""),
        ("deploy: {resources: {reservations: {devices: [{driver: cdi, capabilities: [npu], device_ids: [%s]}]}}}", "5"),
        ("privileged: '${ALL:-true}'", None),
        ("privileged: '${ALL:-false}'", ""),
    ],
)
def test_devices(plan, keys, visible):
    """See "devices", which allows CDI names, and "Interpolation"."""
    text = project(service(keys=keys.replace("%s", "huawei.com/npu=5")))
    assert only(plan(text, suffix="yaml")).env[DEVICES] == visible


def test_configs_and_secrets_are_files(plan, write):
    """See "configs" and "secrets"."""
    write("max-num-seqs: 3", "own.yaml")
    keys = "configs: [go.sh, {source: flags, target: /etc/c.yaml}], secrets: [s]"
    script = f"{SERVE} --config /etc/c.yaml --seed $$(cat /run/secrets/s)"
    rest = (
        f"configs:\n  go.sh: {{content: '{script}'}}\n  flags: {{file: own.yaml}}\nsecrets: {{s: {{environment: S}}}}"
    )
    made = plan(project(service(keys=keys, command="bash /go.sh"), rest=rest), suffix="yaml", given={"S": "4"})
    assert only(made).args == {"port": 8000, "max-num-seqs": 3, "seed": "4"}


@pytest.mark.parametrize(
    ("command", "keys", "starts"),
    [
        ("--model qwen3-tiny", "", False),
        ("--model qwen3-tiny", "entrypoint: vllm serve", True),
        ("--model qwen3-tiny", "build: .", True),
        (f"cd /work && {SERVE}", "", False),
        (f"bash -c 'cd /work && {SERVE}'", "", True),
        (f"A=1 {SERVE}", "", False),
        ([SERVE], "", False),
        ([SERVE], "entrypoint: [bash, -c]", True),
        (SERVE, "entrypoint: [bash, -c]", False),
        (f"{SERVE} \\ --seed 1", "", False),
        (f"{SERVE} \\\n --seed 1", "", False),
        (f"{SERVE} > log 2>&1", "", True),
    ],
)
def test_no_shell_reads_the_command(plan, errors, command, keys, starts):
    """See "command", and go-shellwords, with which types/command.go splits it."""
    made = plan(project(service(keys=keys, command=command)), suffix="yaml")
    assert errors(made) == ([] if starts else [("not-a-program", 2)])


def block(*lines):
    return "\n    ".join(["services:\n  a:", f"image: {IMAGE}", *lines])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (block("enviroment: [A=FAKESECRET]"), r":4: Compose knows no key 'enviroment'.*\n.*'environment'"),
        (block("deploy:", "  replica: 2"), r":5: .*'replica'.*\n.*'replicas'"),
        (block("command: [vllm,", "  8000]"), r":5: .*command\[1\] has to be a text\n.*quotes"),
        (block("environment:", "  - A: FAKESECRET"), r":5: .*environment\[0\] has to be a text"),
        (block("environment: A=FAKESECRET"), ":4: .* has to be a mapping of keys or a list"),
        (block("ipc: host", "ipc: host"), ":5: 'ipc' is given twice, first on line 4"),
        (block("scale: 2", "container_name: ours"), ":5: .*one container_name"),
        (block("env_file: nothing.env"), ":4: the env file nothing.env is not here"),
        (block("x-a: ${PORT:?FAKESECRET}"), r":4: .*\$PORT\n.*--var PORT="),
        (block("command: echo ${#A} FAKESECRET"), r":4: .*\n.*\$\$"),
        (block("command: vllm serve 'a"), r":4: .*\n.*quotes"),
        (block("ports: ['1-3:1-2']"), ":4: Docker cannot read this port"),
        (block("ports: ['70000:1']"), ":4: Docker cannot read this port"),
        (block("networks: [b]"), ":4: 'b' is not among the project's networks"),
        (block("volumes: ['models:/m']"), ":4: 'models' is not among the project's volumes"),
        (block("networks: [default]", "network_mode: host"), ":5: .*either"),
        (block("network_mode: Host"), r":4: .*\n.*'host'"),
        (block("depends_on: [b]"), ":4: a needs the service b"),
        (block("network_mode: service:a"), ":4: .*wait for each other"),
        (block("shm_size: lots"), ":4: .*shm_size"),
        (block("extends: a"), ":4: this service extends itself"),
        (block("scale: 999999"), "over 4000 containers"),
        ("include: [s0.yaml]", ":1: .*includes itself|nested"),
        ("services:\n  a:\n    command: x", ":2: .*neither an image nor a build"),
        ("services:\n\ta: 1", ":2: this is not valid YAML"),
        ("services: &a {b: *a}", ":1: .*aliases"),
        ("instances: {}", "ascendsim run"),
        ("- a", "neither a compose file"),
        ("", "nothing in it starts"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_compose_refuses_is_refused_at_its_line(plan, text, problem):
    """See schema/compose-spec.json, loader/validate.go and "Interpolation"."""
    with pytest.raises(AscendsimError, match=f"(?s){problem}") as caught:
        plan(text, suffix="yaml")
    assert "FAKESECRET" not in str(caught.value)
