"""Servers behind ssh, in containers and in terminals."""

import pytest
from launch_scripts import DECODE, PREFILL

from ascendsim import AscendsimError
from ascendsim.scenario.cluster import plan_cluster, sharing_devices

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
        f"echo A=1 > e\ndocker run --env-file e {CARDS} own/vllm-ascend:v0.23.0-own --model qwen3-tiny --port 1",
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


@pytest.mark.parametrize(
    ("image", "codes", "is_followed"),
    [
        ("quay.io/ascend/vllm-ascend:v0.23.0", ["not-a-program"], True),
        ("m.daocloud.io/quay.io/ascend/vllm-ascend:v0.23.0-310p", ["not-a-program", "no-bfloat16"], True),
        ("harbor.example/ours/vllm-ascend:v0.23.0-a3", [], False),
        ("harbor.example/ours/vllm-serving:7", [], True),
    ],
)
def test_upstreams_images_have_no_entry_point_for_flags(plan, errors, image, codes, is_followed):
    """Upstream's Dockerfiles end with CMD ["/bin/bash"]. The 310P's ENTRYPOINT only execs its arguments."""
    made = plan(f"docker run {CARDS} {image} --model qwen3-tiny")
    assert ([code for code, _ in errors(made)], not made.reading.gaps) == (codes, is_followed)
    assert any("entry point" in note and "assumed" in note for note in made.reading.notes) == image.endswith(":7")


@pytest.mark.parametrize(
    ("start", "end", "codes"),
    [
        (f"run -d {IMAGE}", "> log 2>&1 &", ["container-ends"]),
        (f"run -d {IMAGE}", "&\n# done\necho started", ["container-ends"]),
        (f"run -d {IMAGE}", "& wait", []),
        (f"run -d {IMAGE}", "&\necho started; tail -f log", []),
        (f"run -d {IMAGE}", "2>&1", []),
        ("exec c", "&", []),
    ],
)
def test_a_container_ends_with_its_script(plan, errors, start, end, codes):
    assert [code for code, _ in errors(plan(f"docker {start} bash -c '{SERVE} {end}'"))] == codes


def test_a_router_is_no_server(plan):
    assert only(plan(f"docker run -d vllm/vllm-router --port 1\n{SERVE}")).args["port"] == 8000


@pytest.mark.parametrize(
    ("tag", "device", "is_in_doubt"),
    [("950dt", "950dt", False), ("950pr", "950pr", False), ("a5-openeuler", "950dt", True), ("950", "950dt", True)],
)
def test_the_tag_names_the_device(plan, tag, device, is_in_doubt):
    """Upstream's quick start of 0.23.0 names -950dt. Its Gemma4.md says that -a5 serves the 950PR too."""
    made = plan(f"docker run --privileged {IMAGE}-{tag} {SERVE}")
    assert (made.scenario.device, any("950PR" in note for note in made.reading.notes)) == (device, is_in_doubt)


def test_dockers_env_file_is_literal(plan, write):
    """See pkg/kvfile in docker/cli: quotes, $ and # are part of a value, and a name may hold no space."""
    write('  A="1" # x\r\n# B=2\r\nB=$A\r\nC\r\nD\r\n', "e")
    env = only(plan(f"C=3 docker run --env-file e {IMAGE} {SERVE}")).env
    assert [env.get(name) for name in "ABCD"] == ['"1" # x', "$A", "3", None]
    write("A=1\nexport B=FAKESECRET", "e")
    with pytest.raises(AscendsimError, match=r"e:2: Docker cannot read") as caught:
        plan(f"docker run --env-file e {IMAGE} {SERVE}")
    assert "FAKESECRET" not in str(caught.value)


def test_an_env_file_has_to_be_there_unless_it_is_made_later_or_elsewhere(plan):
    run = f"docker run --env-file our.env {IMAGE} {SERVE}"
    with pytest.raises(AscendsimError, match=r":1: the env file our.env is not here"):
        plan(run)
    for script in (f"ssh node {run}", f"vault read x > our.env\n{run}"):
        assert "our.env" in str(plan(script).reading.unchecked)


def behind_a_proxy(first, second, proxy, between=""):
    run = "docker run -d --privileged"
    lists = "--prefiller-hosts p --prefiller-ports 8100 --decoder-hosts d --decoder-ports 8101"
    sides = [side.replace("\\\n", "").partition(" ")[2] for side in (PREFILL, DECODE)]
    return (
        f"{run} --name p {first} {IMAGE} {sides[0]}{run} --name d {second} {IMAGE} {sides[1]}"
        f"{run} {proxy} {IMAGE} python proxy.py --host 0.0.0.0 --port 9000 {lists}\n{between}"
    )


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        (behind_a_proxy("--net a", "--net a", "--net a"), []),
        (behind_a_proxy("--net a", "--net b", "--net a --net b"), [2]),
        (behind_a_proxy("--net a", "--net b", "--net a", "docker network connect a d"), []),
        (behind_a_proxy("", "", ""), [1, 2]),
        (behind_a_proxy("", "", "--link p --link d:d"), []),
        (behind_a_proxy("--net a", "--net a", "--net host"), [1, 2]),
    ],
    ids=range(6),
)
def test_a_name_is_known_only_in_a_common_network_of_the_users_own(plan, errors, script, lines):
    assert errors(plan(script)) == [("unreachable", line) for line in lines]


@pytest.mark.parametrize(("between", "found"), [("true", [("port-taken", 1)]), ("docker rm -f web", [])])
def test_any_container_holds_the_ports_that_it_publishes(plan, errors, between, found):
    script = f"docker run -d --name web -p 80:80 nginx\n{between}\ndocker run -p 80:8000 {CARDS} {IMAGE} {SERVE}"
    assert errors(plan(script)) == found


def test_containers_with_their_own_networks_share_the_machines_devices(plan):
    def sharing(first, second):
        scenario = plan("".join(f"docker run -d {each} {IMAGE} {SERVE}\n" for each in (first, second))).scenario
        return sharing_devices(plan_cluster(scenario))["server2"]

    assert sharing("--device /dev/davinci1", "--device /dev/davinci1") == {"server1"}
    assert not sharing("--device /dev/davinci1", "--device /dev/davinci2")
    assert not sharing("--net host --device $(pick)", "--net host --device $(pick)")


@pytest.mark.parametrize(
    "script",
    [
        f"tmux new-session -d -s a 'A=1 {SERVE} --port 1'",
        f"tmux new -d -s a -e A=1 {SERVE} --port 1 \\; split-window top",
        f"tmux new -d -s a\ntmux send-keys -t a 'export A=1' Enter\ntmux send-keys -t a '{SERVE} --port 1' C-m",
        f"A=1 screen -L -Logfile x -dmS a {SERVE} --port 1",
        f"screen -S a -p 0 -X stuff 'A=1 {SERVE} --port 1\\n'",
        f"A=1 conda run -n vllm {SERVE} --port 1",
    ],
)
def test_a_server_in_a_terminal_is_followed(plan, script):
    instance = only(plan(script))
    assert (instance.args["port"], instance.env["A"]) == ("1", "1")


@pytest.mark.parametrize(
    ("line", "is_a_gap"),
    [
        (f"srun -N 2 {SERVE}", True),
        ("seq 2 | xargs -n 1 bash start.sh", True),
        (f"unheard-of {SERVE} --port 1", True),
        ("helm install x vllm/vllm-stack", True),
        ("kubectl apply -f decode.yaml", True),
        ("docker compose up -d", True),
        (f"docker run -d {CARDS} {IMAGE} bash /app/start.sh", True),
        ("pgrep -f 'vllm serve' | xargs kill", False),
        ("pkill -f 'vllm serve'", False),
        ("kubectl apply -f https://example.org/operator.yaml", False),
        ("kubectl create namespace a --dry-run=client -o yaml | kubectl apply -f -", False),
        (f"docker run -d {CARDS} {IMAGE} sleep infinity", False),
    ],
)
def test_a_server_that_is_not_followed_is_a_gap(plan, line, is_a_gap):
    assert bool(plan(f"{line}\n{SERVE}").reading.gaps) == is_a_gap
