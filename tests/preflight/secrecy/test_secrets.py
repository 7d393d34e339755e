"""Every secret here is made up. In the inputs, @S@ marks the place where one is planted."""

import json
import shlex
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
from command import ascendsim
from launch_scripts import PROXY, serve

from ascendsim import AscendsimError, load
from ascendsim.checks.start import StartFailed
from ascendsim.cli import app
from ascendsim.errors import CrashError
from ascendsim.findings import Finding
from ascendsim.preflight import judging
from ascendsim.preflight.advice import advised
from ascendsim.preflight.api_keys import api_key_problems
from ascendsim.preflight.reading.spotting import names_a_secret, secrets_in
from ascendsim.preflight.secrecy.declared import declared_by
from ascendsim.replay.preparing import blank_report
from ascendsim.report.report import PublicEvent
from ascendsim.scenario.roles import roles_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import resolve

on_the_default = pytest.mark.target(DEFAULT_TARGET)

SERVE = "vllm serve qwen3-tiny"
IMAGE = "quay.io/ascend/vllm-ascend:latest"
OUTPUTS = ["--save=out/s.yaml", "--json=out/r.json", "--junit=out/r.xml", "--html=out/r.html", "--trace=out/t.json"]
OUTPUTS += ["--markdown=out/r.md", "--events=out/e.jsonl"]


def extra(inner):
    config = '"kv_connector": "AscendStoreConnector", "kv_role": "kv_both", "kv_connector_extra_config"'
    return f"{SERVE} --kv-transfer-config '{{{config}: {{{inner}}}}}'"


def pod(container, before=""):
    spec = f"  containers:\n  - name: a\n    image: {IMAGE}\n    command: [vllm, serve, qwen3-tiny]\n"
    own = "".join(f"    {line}\n" for line in container.splitlines())
    return {"pod.yaml": f"{before}apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec:\n{spec}{own}"}


def compose(service, **files):
    own = "".join(f"    {line}\n" for line in service.splitlines())
    return {"compose.yaml": f"services:\n  a:\n    image: {IMAGE}\n    command: {SERVE}\n{own}", **files}


def pool(variable, text):
    return {"s.sh": f"{variable}=pool.conf {SERVE}", "pool.conf": text}


# A place is a script, or files of which the first is checked. The key "options" has further options of the command.
PLACES = {
    "a variable with any name": f"export FOO=@S@\n{SERVE}",
    "a variable that is not exported": f"x=@S@\n{SERVE}",
    "a variable of one command": f"COLOUR=@S@ {SERVE}",
    "a variable behind env": f"env NOTE='@S@' {SERVE}",
    "an unknown variable of vLLM": f"export VLLM_FRIEND=@S@\n{SERVE}",
    "an unknown variable of HCCL": f"export HCCL_FRIEND=@S@\n{SERVE}",
    "a secret that the target reads": f"export S3_SECRET_ACCESS_KEY=@S@\n{SERVE}",
    "the hub's token": f"export HF_TOKEN=@S@\n{SERVE} --hf-token @S@",
    "a default": f"export A=${{B:-@S@}}\n{SERVE}",
    "an array": f"words=(--api-key @S@)\n{SERVE} ${{words[@]}}",
    "a password in a URL": f"export HF_ENDPOINT=https://me:@S@@hub.example\n{SERVE}",
    "a password with a slash": f"export https_proxy='http://me:a/b@@S@@proxy.example:80'\n{SERVE}",
    "a user in a URL": f"export HF_ENDPOINT=https://@S@@hub.example\n{SERVE}",
    "a query": f"{SERVE} --otlp-traces-endpoint 'https://otel.example/v1?a=1&b=@S@'",
    "a secret that flows into a path": f"MY_TOKEN=@S@\nexport HF_ENDPOINT=https://hub.example/$MY_TOKEN/x\n{SERVE}",
    "JSON in a variable": f"""export ASCEND_GLOBAL_RESOURCE_CONFIG='{{"password": "@S@"}}'\n{SERVE}""",
    "the API key": f"{SERVE} --api-key first @S@",
    "the API key on its own line": f"{SERVE} \\\n --api_key \\\n @S@",
    "the API key by way of a variable": f"K=@S@\n{SERVE} --api-key=$K",
    "an API key in the brackets of a tutorial": f"{SERVE} --api-key <@S@>",
    "an API key with a dash": f"{SERVE} --api-key -@S@",
    "a flag in quotes with its value": f"{SERVE} '--api-key @S@.@S@'",
    "a flag that lacks its space": f"{SERVE} --api-key:@S@",
    "an unknown short flag": f"{SERVE} -k @S@ -p@S@",
    "a known key in an unknown one": extra('"friend": {"name": "a", "value": "@S@"}'),
    "headers in a variable": f"""RFORK_MODEL_IDENTITY_HEADERS='{{"a": "@S@"}}' {SERVE}""",
    "a misspelt flag": f"{SERVE} --apikey @S@",
    "an unknown flag": f"{SERVE} --friend @S@ --other=@S@",
    "a word after a switch": f"{SERVE} --enforce-eager @S@",
    "a word after a value": f"{SERVE} --port 8000 @S@",
    "a word after the model": f"{SERVE} @S@",
    "a typographic dash": f"{SERVE} \u2014api-key=@S@",
    "a secret key": extra('"redis_password": "@S@"'),
    "an unknown key": extra('"note": "@S@", "deep": [{"er": ["@S@"]}]'),
    "a dotted key": f"{SERVE} --additional-config.friend @S@",
    "headers": f"""{SERVE} --model-loader-extra-config '{{"headers": {{"model": "@S@"}}}}'""",
    "a URL in a key": extra('"backend": "redis://:@S@@redis.example"'),
    "broken JSON": extra('"note": "@S@",'),
    "JSON without quotes": f"""{SERVE} --additional-config {{"note": "@S@"}}""",
    "a Python dict": f"""{SERVE} --additional-config "{{'note': '@S@'}}" """,
    "the model's URL": "vllm serve s3://me:@S@@store.example/qwen3-tiny",
    "a similar model's URL": "vllm serve 'https://store.example/Qwen3-8B-mine?sig=@S@'",
    "an unknown model's URL": "vllm serve https://me:@S@@store.example/nothing",
    "the drafter's URL": f"""{SERVE} --speculative-config '{{"model": "s3://me:@S@@store.example/draft"}}'""",
    "an adapter's URL": f"{SERVE} --lora-modules a=https://me:@S@@store.example/a",
    "Mooncake's config": pool("MOONCAKE_CONFIG_PATH", '{"metadata_server": "redis://:@S@@r", "friend": "@S@"}'),
    "a broken config": pool("MOONCAKE_CONFIG_PATH", '{"friend": "@S@" "b": 1}'),
    "MemCache's config": pool("MMC_LOCAL_CONFIG_PATH", "# @S@\nock.mmc.tls.key.pass = @S@\nfriend = @S@ # @S@\n@S@"),
    "a --config file": {"s.sh": f"{SERVE} --config c.yaml", "c.yaml": "api-key: @S@\nfriend: @S@\n"},
    "a broken --config file": {"s.sh": f"{SERVE} --config c.yaml", "c.yaml": "api-key: \u201c@S@\u201d\n"},
    "a sourced file": {"s.sh": f"set -a\n. ./my.env\n{SERVE}", "my.env": "FRIEND=@S@\n"},
    "a script's URL": f"source https://me:@S@@files.example/env.sh\n{SERVE}",
    "a here-document": f"cat > login <<END\n@S@\nEND\n{SERVE}",
    "a private key": f"A='-----BEGIN PRIVATE KEY-----\n@S@\n@S@==\n-----END PRIVATE KEY-----'\n{SERVE}",
    "a comment": f"# ask me for @S@\n{SERVE} # or @S@",
    "another command": f"curl -H 'X-Friend: @S@' -u me:@S@ localhost\nmysql -p@S@\n{SERVE}",
    "a command that decides": f"""{SERVE} --port $(curl -H "Authorization: Bearer @S@" -H 'X-A: @S@' ports.example)""",
    "a command in a variable": f"export HCCL_SOCKET_IFNAME=$(lookup @S@)\n{SERVE}",
    "a command for an address": f"export VLLM_HOST_IP=`lookup @S@`\n{SERVE} --host $(lookup --as @S@)",
    "a command for a host": f"ssh $(lookup @S@) {SERVE}",
    "ssh": f"sshpass -p @S@ true\nssh me:@S@@node1 FRIEND=@S@ {SERVE}",
    "docker": f"docker login -p @S@\ndocker run -e FRIEND=@S@ --label a=@S@ {IMAGE} {SERVE}",
    "an image": f"docker run me:@S@@registry.example/mine:1 {SERVE}",
    "docker's env file": {"s.sh": f"docker run --env-file e {IMAGE} {SERVE}", "e": "FRIEND=@S@\n"},
    "the proxy": f"{SERVE} &\npython proxy.py --port 9000 --friend @S@",
    "a spaced export": f"export FRIEND = @S@\n{SERVE}",
    "a space after the equals sign": f"export MY_TOKEN= @S@\nOTHER= @S@\n{SERVE}",
    "bad arithmetic": f"A='@S@ !'\necho $((A + 1))\n{SERVE}",
    "bad bash": f"export A='@S@\n{SERVE}",
    "a page": {"p.md": f"# Serve\nUse @S@.\n```bash\nexport FRIEND=@S@\n{SERVE} --friend @S@\n```\n"},
    "--var": {"s.sh": f"{SERVE} --friend $1", "options": "--var FRIEND=@S@ --var 1=@S@"},
    "a --var that a server needs": {"s.sh": f"HF_ENDPOINT=$A {SERVE}", "options": "--var A=https://me:@S@@hub.example"},
    "a --var for a key": {"s.sh": f"{SERVE} --api-key <key>", "options": "--var key=@S@"},
    "a --var without a name": {"s.sh": SERVE, "options": "--var @S@"},
    "--set": {"s.sh": SERVE, "options": "--set instances.server.env.A_B=@S@ --set instances.server.args.api-key=@S@"},
    "a bad --set": {"s.sh": SERVE, "options": "--set instances.nobody.env.FRIEND=@S@"},
    "--model": {"s.sh": SERVE, "options": "--model https://me:@S@@store.example/a/b"},
    "--against": {"s.sh": f"export FRIEND=@S@\n{SERVE} --friend @S@", "options": f"--against {DEFAULT_TARGET}"},
    "compose's environment": compose("environment:\n  FRIEND: @S@"),
    "compose's list": compose("environment:\n- FRIEND=@S@"),
    "compose's env files": compose("env_file: e\nenvironment: [B=$A]", **{"e": "FRIEND=@S@\n", ".env": "A=@S@\n"}),
    "a bad compose file": compose("environment: FRIEND=@S@"),
    "bad YAML": compose("environment:\n  FRIEND: *@S@"),
    "a pod's variable": pod("env:\n- name: FRIEND\n  value: @S@"),
    "a pod's arguments": pod("args:\n- --api-key\n- @S@\n- --friend=@S@"),
    "a bad pod": pod("env: {FRIEND: @S@}"),
    "a Secret": pod(
        "envFrom: [{secretRef: {name: s}}]",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {FRIEND: @S@, VLLM_A: @S@}\n---\n",
    ),
}


def worst_run(plan, options, servers, watched=None):
    """Play a target that quotes all that it was given, with a finding at every line of every file."""
    quoted = Finding.at(0, None, StartFailed(plan.scenario.model_dump_json()))
    print(quoted.message, file=sys.stderr)  # This is its log.
    events = [PublicEvent(kind="socket-opened", address=quoted.message)]
    report = advised(replace(blank_report(plan.scenario, options), findings=[quoted], events=events), plan)
    scripts = plan.reading.scripts
    lines = [f"{name}:{line + 1}" for name in scripts for line in range(scripts[name].text.count("\n") + 1)]
    return replace(report, findings=[*report.findings, *(replace(report.findings[0], script=at) for at in lines)]), plan


@pytest.fixture
def check(write, tmp_path, monkeypatch, capsys):
    """Runs the command without a simulation, and gives all that it has written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(judging, "judge", worst_run)
    Path("out").mkdir()

    def check(place, secret=""):
        files = {"s.sh": place} if isinstance(place, str) else place
        files = {name: text.replace("@S@", secret) for name, text in files.items()}
        options = files.pop("options", "").split()
        for name, text in files.items():
            write(text, name)
        try:
            app(["check", next(iter(files)), "--no-alternatives", *OUTPUTS, *options], standalone_mode=False)
        except (AscendsimError, CrashError) as error:
            print(f"{type(error).__name__}: {error}")
        return "\n".join([*capsys.readouterr(), *(file.read_text() for file in Path("out").iterdir())])

    return check


def saved():
    return load("out/s.yaml").instances


def secret_for(place):
    """Return a different secret for each place. It has only small letters, so its shape does not give it away."""
    return "qzx" + "".join(chr(ord("a") + int(digit)) for digit in f"{zlib.crc32(place.encode()):010}")


@on_the_default
@pytest.mark.parametrize("place", PLACES)
def test_no_output_has_a_planted_secret(check, place):
    written = check(PLACES[place], secret_for(place))
    assert "ScenarioError" in written or "Replay: ascendsim run" in written
    assert not [line for line in written.splitlines() if "qzx" in line]


@on_the_default
def test_a_crash_of_ours_quotes_no_secret(check, monkeypatch):
    monkeypatch.setattr(judging, "judge", lambda plan, *_: int(plan.servers["server"].env["FRIEND"]))
    written = check(f"export FRIEND=@S@\n{SERVE}", secret_for("crash"))
    assert "Traceback" in written
    assert "invalid literal for int() with base 10: 'REDACTED1'" in written


@on_the_default
def test_the_run_keeps_what_it_needs(check):
    env = {
        "HCCL_OP_EXPANSION_MODE": "AIV",
        "HCCL_SOCKET_IFNAME": "enp189s0f0",
        "HCCL_ALGO": "level0:NA;level1:pipeline",
        "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True",
        "LD_PRELOAD": "/usr/lib/libjemalloc.so.2",
        "SOC_VERSION": "ascend910_9391",
        "VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD": "1000000",
        "MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES": "10737418240",
        "SOME_SWITCH": "1",
    }
    args = {
        "max-num-batched-tokens": "131072",
        "tokenizer-mode": "my_own",
        "served-model-name": ["mine", "my-other-name"],
        "allowed-headers": '["X-Mine"]',
        "tool-call-pars": "my_parser",
        "revision": "0123456789abcdef0123456789abcdef01234567",
        "speculative-config": {"method": "eagel", "model": "me/my-head", "num_speculative_tokens": 3},
        "hf-overrides": {"architectures": ["Qwen3VLMoeForConditionalGeneration"], "num_experts_per_token": 2},
        "kv-events-config": {"endpoint": "tcp://*:5557", "topic": "kv@10.0.0.1:8000@mine"},
    }
    words = [f"{name}='{value}'" for name, value in env.items()] + [SERVE]
    for flag, value in args.items():
        text = value if isinstance(value, str) else json.dumps(value)
        words += [f"--{flag}", *(value if isinstance(value, list) else [shlex.quote(text)])]
    assert "REDACTED" not in check(" ".join(words))
    assert saved()["server"].env.items() >= env.items()
    assert saved()["server"].args.items() >= args.items()


@on_the_default
def test_the_report_names_what_it_left_out_and_replaced(check):
    written = check(f"FRIEND=@S@ {SERVE} --apikey @S@", secret_for("note"))
    assert "Nothing reads these variables, so they were left out: FRIEND." in written
    assert "This run has stand-ins in --apikey." in written
    assert (saved()["server"].args["apikey"], "FRIEND" in saved()["server"].env) == ("REDACTED1", False)


@on_the_default
def test_equal_secrets_stay_equal_and_different_ones_different(check):
    check("".join(extra(f'"password": {value}') + " &\n" for value in ('"a"', '"b"', '"a"', 4711)))
    configs = [each.args["kv-transfer-config"]["kv_connector_extra_config"] for each in saved().values()]
    assert [each["password"] for each in configs] == ["REDACTED1", "REDACTED2", "REDACTED1", 900003]


@on_the_default
@pytest.mark.parametrize("secret", ["1", "test", "8000", "server", "qwen3-tiny", "kv_both"])
def test_a_common_secret_mangles_nothing(check, secret):
    script = "export DB_PASSWORD=@S@\n" + extra("") + " --port 8000 --api-key @S@"

    def outputs(secret):
        check(script, secret)
        report = json.loads(Path("out/r.json").read_text())
        return Path("out/s.yaml").read_text(), [each["message"] for each in report["findings"]], report["unchecked"]

    assert outputs(secret) == outputs(secret_for("common"))


@on_the_default
def test_a_users_own_connector_gets_what_it_reads(check):
    config = {
        "kv_connector": "Mine",
        "kv_connector_module_path": "mine",
        "kv_connector_extra_config": {"shelf": "oak7"},
    }
    script = (
        f"export REGION=north7 MINE_ZONE=zone7x MINE_TOKEN=@S@\n{SERVE} --kv-transfer-config '{json.dumps(config)}'"
    )
    module = 'names = "REGION", "shelf", f"MINE_{part}"'
    check({"s.sh": script, "mine.py": module}, secret_for("connector"))
    server = saved()["server"]
    assert [server.env[name] for name in ("REGION", "MINE_ZONE", "MINE_TOKEN")] == ["north7", "zone7x", "REDACTED1"]
    assert server.args["kv-transfer-config"] == config


@on_the_default
def test_an_excerpt_stays_readable(check):
    script = "export FRIEND=@S@ HCCL_BUFFSIZE=200  # mine\nMODEL=/data/Qwen3-8B\nvllm serve $MODEL --api-key \\\n 123\n"
    check(script, secret_for("excerpt"))
    assert json.loads(Path("out/r.json").read_text())["findings"][0]["excerpt"].splitlines() == [
        "    1 | export FRIEND=... HCCL_BUFFSIZE=200  # ...",
        "    2 | MODEL=/data/Qwen3-8B",
        ">   3 | vllm serve $MODEL --api-key \\",
        "    4 |  ...",
    ]


@on_the_default
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("MODEL=Nobody-7B\nvllm serve $MODEL", "the model Nobody-7B is not here"),
        (SERVE + " --port $(cat /etc/my_port | awk '{print $1}')", "$(cat /etc/my_port | awk '{print $1}') cannot be"),
        (SERVE + " --port $(lookup --as @S@)", "$(lookup --as REDACTED1) cannot be known"),
        (f"export MY_IP=<the_address>\nVLLM_HOST_IP=$MY_IP {SERVE}", "The address <the_address> cannot be known"),
        (f"IMAGE=registry.example/mine:7\ndocker run $IMAGE {SERVE}", "The image registry.example/mine:7 names no"),
    ],
)
def test_a_message_stays_readable(check, script, words):
    assert words in check(script, secret_for("message"))


@pytest.mark.parametrize(
    ("prefill", "decode", "before", "peers"),
    [
        ("--api-key one", "--api-key two", "", ["prefill"]),
        ("--api-key one", "", "export VLLM_API_KEY=two", ["prefill"]),
        ("--api-key one", "--api-key one", "export OPENAI_API_KEY=two", ["the proxy"]),
        ("--api-key one", "--api-key two one", "export OPENAI_API_KEY=one VLLM_API_KEY=two", []),
        ("--api-key one", "--api-key $(cat key)", "", []),
        ("--api-key one", "", "", []),
    ],
)
def test_the_proxy_needs_one_api_key_for_both_sides(plan, prefill, decode, before, peers):
    made = plan(f"{before}\n" + serve(0, "kv_producer", flags=prefill) + serve(1, "kv_consumer", flags=decode) + PROXY)
    problems = api_key_problems(made.servers, roles_of(made.scenario), made.proxy)
    assert [each.details.peer for each in problems] == peers


def test_a_new_variable_of_a_checkout_is_read_at_once(write, tmp_path):
    write("def register(): pass\n", "tree/vllm_ascend/__init__.py")
    write("", "tree/vllm/__init__.py")
    write("__version__ = '0.1.0'\n", "tree/vllm/_version.py")
    target = resolve(str(tmp_path / "tree"), None, Cache(tmp_path / "cache"), runtime=False)
    assert not declared_by([target]).reads_variable("NOVELTY")
    write('import os\nos.getenv(\n    "NOVELTY")\nexample = "OTHER"\n', "tree/vllm_ascend/new.py")
    declared = declared_by([target])
    assert (declared.reads_variable("NOVELTY"), declared.reads_variable("OTHER")) == (True, False)


@pytest.mark.parametrize("name", ["apiKey", "--hf-token", "OBS_SK", "ock.mmc.tls.key.pass", "PGPASSWORD", "x-auth"])
def test_a_name_says_that_its_value_is_secret(name):
    assert names_a_secret(name, "word")
    assert not names_a_secret(name, "true")


@pytest.mark.parametrize("name", ["--tokenizer", "max_tokens", "pad_token", "--ssl-keyfile", "key_file", "TOKEN_PATH"])
def test_a_similar_name_does_not(name):
    assert not names_a_secret(name, "word")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("a hf_" + "Ab1" * 5, ["hf_" + "Ab1" * 5]),
        ("/x/" + "aB3" * 9 + "/y", ["aB3" * 9]),
        ("https://h/" + "0f" * 16 + "?v=2", ["0f" * 16]),
        ("Authorization: Basic YTpi", ["YTpi"]),
        ("hf_overrides tcp://*:5557 ipc:///tmp/a oci://h:5000/a@sha256:0f repo:tag@sha256:0f me@host", []),
    ],
)
def test_a_secret_is_known_by_its_form(text, found):
    assert [text[start:end] for start, end in secrets_in(text)] == found


@pytest.mark.releases
@pytest.mark.parametrize(("flags", "code"), [("", 0), ("--apikey @S@ --enforce-eager @S@", 1)])
def test_a_real_run_leaves_no_secret_and_its_scenario_replays(write, tmp_path, scratch, monkeypatch, flags, code):
    script = (
        "export FRIEND=@S@ VLLM_FRIEND=@S@ VLLM_API_KEY=@S@ HF_ENDPOINT=https://me:@S@@hub.example\n"
        "vllm serve s3://me:@S@@store.example/qwen3-tiny --max-model-len 2048 --api-key @S@ \\\n"
        """ --hf-overrides '{"friend": "@S@"}' """
    )
    write((script + flags).replace("@S@", secret_for("real")), "s.sh")
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    checked = ascendsim("check", "s.sh", "--runner", "light", "--verbose", *OUTPUTS, TMPDIR=str(scratch))
    replayed = ascendsim("run", "out/s.yaml")
    assert (checked.returncode, replayed.returncode) == (code, code), checked.stdout
    left = [file.read_text() for folder in (Path("out"), scratch) for file in folder.rglob("*") if file.is_file()]
    assert len(left) == len(OUTPUTS)
    assert "qzx" not in "".join([checked.stdout, checked.stderr, *left])
