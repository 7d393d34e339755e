"""A manifest means what Kubernetes makes of it. The types that the tests cite are those of k8s.io/api."""

import json

import pytest
from launch_scripts import DECODE, PREFILL

from ascendsim import AscendsimError

IMAGE = "quay.io/ascend/vllm-ascend:v0.23.0"
DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
SERVE = "vllm serve /m/qwen3-tiny"
VERSIONS = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1"}
TWO_NPUS = "resources: {limits: {huawei.com/Ascend910: 2, cpu: 0.5, memory: 1Gi}}"


def thing(kind, body, name="x", version=None):
    """Return an object. A file has one on each line, so the line of a finding is the object's number."""
    return (
        f"--- {{apiVersion: {version or VERSIONS.get(kind, 'v1')}, kind: {kind}, metadata: {{name: {name}}}, {body}}}\n"
    )


def container(flags="", keys=TWO_NPUS, name="c", program=SERVE):
    return f"{{name: {name}, image: '{IMAGE}', command: {json.dumps(f'{program} {flags}'.split())}, {keys}}}"


def template(own=None, keys="", app="x"):
    return f"{{metadata: {{labels: {{app: {app}}}}}, spec: {{containers: [{own or container()}], {keys}}}}}"


def pod(own=None, keys="", name="x"):
    return thing("Pod", f"spec: {{containers: [{own or container()}], {keys}}}", name)


def workload(kind="Deployment", keys="", own=None, pod_keys="", name="x"):
    selector = f"selector: {{matchLabels: {{app: {name}}}}}, " if kind != "Job" else ""
    return thing(kind, f"spec: {{{selector}template: {template(own, pod_keys, name)}, {keys}}}", name)


def service(name="x", port="port: 8000", keys="", app="x"):
    return thing("Service", f"spec: {{selector: {{app: {app}}}, ports: [{{{port}}}], {keys}}}", name)


def field(name, path):
    return f'env: [{{name: {name}, valueFrom: {{fieldRef: {{fieldPath: "{path}"}}}}}}]'


@pytest.fixture
def read(plan):
    return lambda *objects, **options: plan("".join(objects), suffix="yaml", **options)


def flags(made, flag="seed"):
    return [each.args[flag] for each in made.scenario.instances.values()]


def only(made):
    [instance] = made.scenario.instances.values()
    return instance


POD = template()
CUSTOM = {
    "NoWorkers": (f"entryTemplate: {POD}, workerReplicas: 0, workerTemplate: {{spec: {{containers: []}}}}", 1),
    "Job": (f"tasks: [{{name: a, replicas: 2, template: {POD}}}, {{name: b, replicas: 0, template: {POD}}}]", 2),
    "AscendJob": (f"replicaSpecs: {{Master: {{template: {POD}}}, Worker: {{replicas: 2, template: {POD}}}}}", 3),
    "LeaderWorkerSet": (f"replicas: 2, leaderWorkerTemplate: {{size: 3, workerTemplate: {POD}}}", 6),
    "ModelServing": (f"roles: [{{replicas: 2, entryTemplate: {POD}, workerReplicas: 1, workerTemplate: {POD}}}]", 4),
}


@pytest.mark.parametrize("kind", CUSTOM)
def test_the_pods_of_a_custom_resource_are_found_and_validated(read, kind):
    spec, count = CUSTOM[kind]
    text = thing(kind, f"spec: {{{spec}}}", version="example.org/v1")
    instances = read(text).scenario.instances.values()
    assert len({each.host for each in instances}) == len({each.env["VLLM_HOST_IP"] for each in instances}) == count
    assert {each.env[DEVICES] for each in instances} == {"0,1"}
    with pytest.raises(AscendsimError, match="knows no key 'resource'"):
        read(text.replace("resources", "resource"))


CONFIG_MAP = f"""\
apiVersion: v1
kind: ConfigMap
metadata: {{name: files, creationTimestamp: null}}
data:
  SEQS: "7"
  pool.json: '{{"a": 1}}'
  run.sh: |
    RANK=${{HOSTNAME##*-}}
    {SERVE} --seed $RANK \\
      --max-num-seqs $SEQS --port $1
"""
USER = container(
    "/etc/x/run.sh $(PORT)",
    "envFrom: [configMapRef: {name: files}], volumeMounts: [{name: v, mountPath: /etc/x}], "
    "env: [{name: PORT, value: '81'}, {name: MOONCAKE_CONFIG_PATH, value: /etc/x/pool.json}, "
    "{name: HF_TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]",
    program="bash",
)
STATEFUL_SET = workload("StatefulSet", "replicas: 2", USER, "volumes: [{name: v, configMap: {name: files}}]")
PROJECTED = STATEFUL_SET.replace("configMap: {name: files}", "projected: {sources: [configMap: {name: files}]}")


@pytest.mark.parametrize(
    ("texts", "suffix", "line"),
    [
        ((f"{CONFIG_MAP}{STATEFUL_SET}---\n",), "yml", 10),
        ((PROJECTED, CONFIG_MAP), "yaml", 10),
        ((f"# Source: a\n---\n{CONFIG_MAP}{STATEFUL_SET}".replace("\n", "\r\n"),), "txt", 12),
        (("".join(f"kubectl apply -f - <<'END'\n{each}END\n" for each in (STATEFUL_SET, CONFIG_MAP)),), "sh", 14),
    ],
    ids=range(4),
)
def test_a_config_map_supplies_variables_scripts_and_the_pools_config(plan, texts, suffix, line):
    """See also ProjectedVolumeSource."""
    made = plan(*texts, suffix=suffix)
    second = made.scenario.instances["server2"]
    assert second.args == {"port": "81", "seed": "1", "max-num-seqs": "7"}
    assert (second.files, "HF_TOKEN" in second.env) == ({"/etc/x/pool.json": '{"a": 1}'}, False)
    assert made.servers["server2"].where("max-num-seqs").endswith(f":{line}")


def test_kubectl_applies_a_folder_and_a_list_in_json(plan, write):
    spec = {"containers": [{"name": "c", "image": IMAGE, "args": [*SERVE.split(), "--port", "1"]}]}
    items = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": spec}]
    write(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1), "deploy/a.json")
    assert only(plan("kubectl -n ours apply --server-side -f deploy/")).args["port"] == "1"


@pytest.mark.parametrize(
    ("objects", "is_set"),
    [
        ((workload(), service("vllm")), True),
        ((workload(pod_keys="enableServiceLinks: no"), service("vllm")), False),
        ((workload(), service("vllm", keys="clusterIP: None")), False),
        ((workload(), service("vllm, namespace: other")), False),
        ((workload(), service("vllm-api")), False),
    ],
)
def test_a_service_sets_variables(read, objects, is_set):
    """See PodSpec.enableServiceLinks, and the kubelet's envvars.go."""
    assert only(read(*objects)).env.get("VLLM_PORT") == ("tcp://198.19.128.1:8000" if is_set else None)


@pytest.mark.parametrize(
    ("path", "keys", "found"),
    [
        ("status.hostIP", "", [("foreign-address", 1)]),
        ("status.hostIP", "hostNetwork: true", []),
        ("status.podIP", "", []),
    ],
)
@pytest.mark.parametrize(
    ("name", "words"), [("A", "--host $(A)"), ("VLLM_HOST_IP", "--kv-transfer-config {}"), ("HCCL_IF_IP", "-tp 2")]
)
def test_a_pod_with_its_own_network_lacks_the_nodes_address(read, errors, path, keys, found, name, words):
    """See PodStatus.hostIP."""
    assert errors(read(pod(container(words, field(name, path)), keys))) == found


@pytest.mark.parametrize(
    ("keys", "hosts", "devices"),
    [
        ("hostNetwork: true, nodeName: n1", 1, ["0,1", "2,3"]),
        ("hostNetwork: true, nodeSelector: {kubernetes.io/hostname: n1}", 1, ["0,1", "2,3"]),
        ("nodeName: n1", 2, ["0,1", "2,3"]),
        ("hostNetwork: true", 2, ["0,1", "0,1"]),
    ],
)
def test_pods_with_the_network_of_one_node_share_its_ports(read, keys, hosts, devices):
    """See PodSpec.hostNetwork and PodSpec.nodeName."""
    instances = read(workload(keys="replicas: 2", pod_keys=keys)).scenario.instances.values()
    assert (len({each.host for each in instances}), [each.env[DEVICES] for each in instances]) == (hosts, devices)


def test_a_host_port_is_the_nodes(read, errors):
    own = container(keys="ports: [{containerPort: 8000, hostPort: 80}]")
    assert errors(read(pod(own, "nodeName: n1", "a"), pod(own, "nodeName: n1", "b"))) == [("port-taken", 2)]
    assert not errors(read(pod(own, "nodeName: n1", "a"), pod(own, "nodeName: n2", "b")))


def test_only_declared_variables_and_those_of_services_expand(read):
    """See EnvVar.value, and kubernetes/kubernetes#57726."""
    env = "env: [{name: A, value: '$(B) $$(C)'}, {name: B, value: '$(X_SERVICE_PORT)'}]"
    instance = only(read(pod(container("--seed $(HOSTNAME) --port $(B)", env)), service()))
    assert (instance.args["seed"], instance.args["port"], instance.env["A"]) == ("$(HOSTNAME)", "8000", "$(B) $(C)")


BY_NAME = f"{{name: c, image: '{IMAGE}', command: [bash, -c, '{SERVE} --seed ${{HOSTNAME##*-}}']}}"
BY_LABEL = container("--seed x$(I)", field("I", "metadata.labels['apps.kubernetes.io/pod-index']"))
INDEXED = "completionMode: Indexed, completions: 2, parallelism: 3"


@pytest.mark.parametrize(
    ("text", "seeds"),
    [
        (workload("StatefulSet", "", BY_NAME), ["0"]),
        (workload("StatefulSet", "replicas: 2, ordinals: {start: 4}", BY_NAME), ["4", "5"]),
        (workload("StatefulSet", "replicas: 2, ordinals: {start: 4}", BY_LABEL), ["x4", "x5"]),
        (workload("Deployment", "replicas: 2", BY_NAME), ["bbbbb", "cbbbb"]),
        (workload("Deployment", "replicas: 2", BY_LABEL), ["x", "x"]),
        (workload("Job", INDEXED, container("--seed $(JOB_COMPLETION_INDEX)"), "restartPolicy: Never"), ["0", "1"]),
        (workload("Job", INDEXED, BY_NAME, "restartPolicy: Never"), ["0", "1"]),
    ],
    ids=range(7),
)
def test_only_some_pods_have_an_index(read, text, seeds):
    """See StatefulSetOrdinals in apps/v1, and JobSpec.completionMode in batch/v1."""
    assert flags(read(text)) == seeds


def test_names_are_by_namespace(read):
    """See ObjectMeta.namespace."""
    own = container("--seed $(A)", "envFrom: [configMapRef: {name: x}]")
    maps = [thing("ConfigMap", f"data: {{A: '{number}'}}", f"x, namespace: n{number}") for number in (1, 2)]
    made = read(*maps, *(pod(own, name=f"x, namespace: n{number}") for number in (1, 2)))
    assert (flags(made), len({each.host for each in made.scenario.instances.values()})) == (["1", "2"], 2)


@pytest.mark.parametrize("body", ["data: {TP: Mg==}", "data: {TP: MQ==}, stringData: {TP: '2'}"])
def test_a_secret_sets_variables(read, body):
    """See EnvFromSource.secretRef."""
    user = pod(container("-tp $(TP)", "envFrom: [secretRef: {name: x}]"))
    made = read(user, thing("Secret", body))
    assert flags(made, "tensor-parallel-size") == ["2"]
    with pytest.raises(AscendsimError, match=r"(?s)\$TP cannot be known.*--var TP="):
        read(user)
    assert flags(read(user, given={"TP": "4"}), "tensor-parallel-size") == ["4"]


def sidecar(program, keys="restartPolicy: Always"):
    return pod(keys=f"initContainers: [{container(keys=keys, name='s', program=program)}]")


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (sidecar("mooncake_master --port 8000"), ["port-taken"]),
        (sidecar("mooncake_master"), []),
        (sidecar("mooncake_master", ""), ["init-never-ends"]),
        (sidecar("nginx", "restartPolicy: Always, ports: [containerPort: 8000]"), ["port-taken"]),
        (sidecar("nginx", "restartPolicy: Always, ports: [containerPort: 80]"), []),
        (sidecar("nginx", "ports: [containerPort: 8000]"), []),
    ],
    ids=range(6),
)
def test_a_sidecar_keeps_running_and_holds_its_ports(read, errors, text, codes):
    """See Container.restartPolicy."""
    assert [code for code, _ in errors(read(text))] == codes


def test_an_init_container_leaves_files(read):
    mount = "volumeMounts: [{name: v, mountPath: /v}]"
    first = f"{{name: i, image: busybox, command: [sh, -c, 'echo seed: 5 > /v/c.yaml'], {mount}}}"
    text = pod(container("--config /v/c.yaml", mount), f"initContainers: [{first}], volumes: [{{name: v}}]")
    assert flags(read(text)) == [5]


def behind_services(port, decode="port: 80, targetPort: 8101"):
    sides = [side.replace("\\\n", "").partition(" ")[2].rstrip("&\n") for side in (PREFILL, DECODE)]
    own = [f"{{name: c, image: '{IMAGE}', command: [bash, -c, {json.dumps(each)}]}}" for each in sides]
    lists = f"--prefiller-hosts p --prefiller-ports 8100 --decoder-hosts d.default.svc --decoder-ports {port}"
    proxy = pod(container(lists, "", program="python proxy.py --host 0.0.0.0"), name="proxy")
    services = service("p", "port: 8100", "clusterIP: None", "p"), service("d", decode, app="d")
    return workload(own=own[0], name="p"), workload(own=own[1], name="d"), proxy, *services


def probed(port, words=""):
    keys = f"ports: [{{name: http, containerPort: 8000}}], readinessProbe: {{httpGet: {{port: {port}}}}}"
    return (pod(container(words, keys)),)


ROUTES = {
    "the proxy calls a Service": (behind_services(80), []),
    "the proxy calls the pod's port on it": (behind_services(8101), [("proxy-no-server", 3)]),
    "a Service leads to the server": ((workload(), service(port="port: 80, targetPort: 8000")), []),
    "a Service leads elsewhere": ((workload(), service(port="port: 80")), [("unreachable", 2)]),
    "another Service is for metrics": ((workload(), service(), service("m", "port: 90")), []),
    "a Service leads to loopback": ((workload(own=container("--host localhost")), service()), [("unreachable", 1)]),
    "a selector is misspelt": ((workload(), service(app="z")), [("unreachable", 2)]),
    "a Service is for other pods": ((workload(), service(), service("z", app="z")), []),
    "a probe leads to the server": (probed("http"), []),
    "a probe leads elsewhere": (probed("http", "--port 8001"), [("unreachable", 1)]),
}


@pytest.mark.parametrize("case", ROUTES)
def test_services_and_probes_are_followed(read, errors, case):
    """See ServicePort.targetPort and HTTPGetAction.port."""
    objects, expected = ROUTES[case]
    assert errors(read(*objects)) == expected


def test_ranks_meet_at_a_pods_name(read):
    own = container("-dp 2 --data-parallel-address x-0.x --data-parallel-rank $(I)", field("I", "%s"))
    own = own.replace("%s", "metadata.labels['apps.kubernetes.io/pod-index']")
    made = read(workload("StatefulSet", "replicas: 2", own))
    assert flags(made, "data-parallel-address") == [made.servers["server1"].env["VLLM_HOST_IP"]] * 2


def block(*lines):
    head = f"apiVersion: v1\nkind: Pod\nmetadata: {{name: x}}\nspec:\n  containers:\n  - name: c\n    image: {IMAGE}"
    return "\n    ".join([head, *lines]) + "\n"


KEY = "env: [{name: A, valueFrom: {configMapKeyRef: {name: x, key: B}}}]"
MAP = thing("ConfigMap", "data: {A: FAKESECRET}")


def test_an_optional_key_may_be_missing(read):
    assert "A" not in only(read(pod(container(keys=KEY.replace("key: B", "key: B, optional: true"))), MAP)).env


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (block("env:", "- name: A", "  value: 1"), r":10: .*env\[0\].value has to be a text\n.*quotes"),
        (block("env: [{name: A, value: on}]"), ":8: .* has to be a text"),
        (block("args:", "- --port", "- 8000"), r":10: .*args\[1\] has to be a text"),
        (block("env: {A: FAKESECRET}"), ":8: .*env has to be a list"),
        (block("comand: [FAKESECRET]"), r":8: Kubernetes knows no key 'comand'.*'command'"),
        (block("resources: {requests: {huawei.com/Ascend910: 1}}"), ":8: .*no limit"),
        (block("resources: {requests: {huawei.com/npu: 1}, limits: {huawei.com/npu: 2}}"), ":8: .*differs"),
        (block("resources: {limits: {memory: 64GB}}"), ":8: .*amount of memory"),
        (block(KEY) + MAP, ":8: the ConfigMap x has no key 'B'"),
        (block("volumeMounts: [{name: v, mountPath: /v}]"), ":8: the pod has no volume 'v'"),
        (block("readinessProbe: {httpGet: {port: '8000'}}"), ":8: .*without quotes"),
        (block().replace("name: x", "name: Qwen_3"), ":3: .*name"),
        (block().replace("apiVersion: v1\n", ""), ":1: .*apiVersion"),
        (workload().replace("apps/v1", "v1"), ":1: .*Write apps/v1"),
        (workload().replace("Deployment", "Deploymnet"), ":1: .*'Deployment'"),
        (workload().replace("app: x", "app: z", 1), ":1: the selector does not match"),
        (workload("Job"), ":1: .*restartPolicy"),
        (workload(keys="replicas: two"), ":1: .*replicas has to be a whole number"),
        (workload(keys="replicas: 999999"), "over 1000 pods"),
        (workload(keys="replicas: 99999999999"), ":1: replicas"),
        (thing("Secret", "data: {A: FAKESECRET!}"), ":1: the value of A is not base64"),
        ("kind: Deployment\nspec:\n  replicas: {{ .Values.count }}", r":3: .*Helm.*helm template"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_kubernetes_refuses_is_refused_at_its_line(read, text, problem):
    """See EnvVar, ResourceRequirements, ConfigMapKeySelector and VolumeMount, and pkg/apis/core/validation."""
    with pytest.raises(AscendsimError, match=f"(?s){problem}") as caught:
        read(text)
    assert "FAKESECRET" not in str(caught.value)
