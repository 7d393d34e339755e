import textwrap

import pytest
from command import ascendsim
from launch_scripts import DECODE, HOST, LAYERWISE, POOL_CONFIG, PREFILL, PROXY, pool, serve, with_events

from ascendsim import AscendsimError, load
from ascendsim.preflight.judging import judge
from ascendsim.preflight.planning.listeners import of_servers
from ascendsim.preflight.planning.proxies import proxy_problems
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.scenario.saving import scenario_text
from ascendsim.targets.catalog import DEFAULT_TARGET


@pytest.mark.target("0.26.0rc1")  # Later releases have mended some of these mistakes.
@pytest.mark.parametrize(
    ("script", "verdict", "check", "line", "words"),
    [
        (PREFILL + DECODE + f"{PROXY} --prefiller-ports 8100 --decoder-ports 8101", "pass", None, 0, ""),
        (PREFILL, "unsupported", None, 0, ""),
        ("export PYTHONHASHSEED=0\n" + pool(0) + pool(1), "pass", None, 0, ""),
        (PREFILL + DECODE.replace('"tp_size": 1}}', '"tp_size": 4}}'), "refused", "start", "5", "Set tp_size in"),
        (PREFILL + serve(2, "kv_producer", kv_port=36000) + DECODE, "fail", "address", "5", "kv_port, such as 36200"),
        (PREFILL + serve(1, "kv_consumer", port=8100), "fail", "address", "4", "--port, such as 8101"),
        ((PREFILL + DECODE).replace("ASCEND_RT", "NO"), "refused", "start", "4", "devices of its own"),
        (serve(0, "kv_producer", kv_port=20012) + DECODE, "pass", "reserved-port", "3", "such as 36000"),
        (
            "vllm serve Qwen3-8B \\\n --gpu-memory-utilization 0.3 \\\n --max-model-len 40000",
            "refused",
            "start",
            "4",
            "estimate",
        ),
        (
            with_events(0) + with_events(1),
            "fail",
            "address",
            "5",
            "endpoint in --kv-events-config, such as tcp://*:5558",
        ),
        (pool(0) + pool(1).replace('port": "1', 'port": "0'), "fail", "address", "5", "its own lookup_rpc_port"),
        (serve(0, None), "refused", "start", "3", "kv_role"),
        (PREFILL.replace("}}}'", "}},}'"), "refused", "start", "3:219", "Remove this comma"),
        (PREFILL + serve(1, "kv_consumer", flags="--max-model-len 1024"), "pass", "mismatch", "4", "turned away"),
        (
            f"cat > pool.json <<END\n{POOL_CONFIG}\nEND\nmooncake_master &\n"
            + pool(0).replace("/srv/mooncake", "pool"),
            "fail",
            "address",
            "5",
            "--port 50088",
        ),
        (
            "docker run --device /dev/davinci3 \\\n image vllm serve qwen3-tiny -tp 2",
            "fail",
            "start",
            "2",
            "needs 2 devices",
        ),
        (
            "docker run --device /dev/davinci3 \\\n -e ASCEND_RT_VISIBLE_DEVICES=3 image vllm serve qwen3-tiny",
            "fail",
            "start",
            "3",
            "numbers its devices from 0",
        ),
        (pool(0) + pool(1), "fail", "no-reuse", "4", "PYTHONHASHSEED"),
        (pool(0, use_layer_wise=False), "pass", "unread-key", "3", "Write use_layerwise"),
        (LAYERWISE + PROXY, "fail", "crash", "6", "needs a decode-first proxy"),
        (PREFILL + DECODE + f"{PROXY} --prefiller-ports 8100 --decoder-ports 8200", "fail", "address", "6", "8200"),
    ],
    ids=lambda value: "script" if "vllm" in str(value) else None,
)
def test_a_mistake_is_tied_to_its_line(plan, target, servers_for, script, verdict, check, line, words):
    made = plan(HOST + script)
    report = judge(made, Options(target, runner="light"), servers_for(target))[0]
    first = [each for each in report.findings if each.check != "growth"][:1]  # this release's pool has one
    assert (report.verdict, [each.check for each in first]) == (verdict, ([check] if check else []))
    for finding in first:
        assert (finding.script.partition("s0.sh:")[2], words in f"{finding.message} {finding.remedy}") == (
            line,
            True,
        ), finding
    assert all("watch this server" in each.remedy for each in report.findings if each.check == "growth")
    assert any(each.check == "growth" for each in report.findings) or "PYTHONHASHSEED" not in script
    if verdict == "unsupported":
        assert "script of the decode side" in report.unsupported[0].remedy


@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize(("flag", "verdict"), [("", "unsupported"), ("--no-such-flag", "refused")])
def test_of_a_rank_without_its_peers_only_the_arguments_are_checked(plan, target, servers_for, flag, verdict):
    made = plan(f"vllm serve Qwen3-30B-A3B -dp 2 --data-parallel-rank 1 --data-parallel-address 192.0.2.9 {flag}")
    report = judge(made, Options(target), servers_for(target))[0]
    assert (report.verdict, "data-parallel rank 0 to" in report.unsupported[0].remedy) == (verdict, True)


def test_a_host_is_its_address_or_else_its_script(plan):
    def hosts(*texts, **options):
        return len({each.host for each in plan(*texts, **options).scenario.instances.values()})

    assert (hosts(PREFILL + DECODE), hosts(PREFILL, DECODE), hosts(PREFILL, DECODE, same_host=True)) == (1, 2, 1)
    local = [each.replace(" --kv-transfer", " --host 127.0.0.1 --kv-transfer") for each in (PREFILL, DECODE)]
    assert (hosts(*local), hosts(local[0], DECODE)) == (1, 2)
    assert (hosts(HOST + PREFILL, HOST + DECODE), hosts(HOST + PREFILL + "VLLM_HOST_IP=192.0.2.2 " + DECODE)) == (1, 2)


def test_a_stand_in_is_stated_and_a_value_that_matters_is_asked_for(plan):
    script = "export HCCL_IF_IP=$(hostname -I)\nvllm serve /m/Qwen3-8B-W8A8 --tool-call-parser x \\\n --port <port>"
    with pytest.raises(AscendsimError, match=r"s0.sh:3: <port> cannot be known(.|\n)*--var port=VALUE"):
        plan(script)
    made = plan(script, given={"port": "81"})
    assert made.scenario.instances["server"].args == {"port": "81", "quantization": "ascend", "tool-call-parser": "x"}
    assert made.scenario.model == "qwen3-8b-w8a8"
    assert "$(hostname -I) cannot be known" in " ".join(made.reading.notes)


def test_a_variable_of_vllm_that_the_caller_was_to_give_is_asked_for(plan):
    script = "export VLLM_DP_SIZE=$1 LD_PRELOAD=$LD_PRELOAD\nvllm serve Qwen3-8B"
    with pytest.raises(AscendsimError, match=r"s0.sh:1: \$1 cannot be known(.|\n)*--var 1=VALUE"):
        plan(script)
    with pytest.raises(AscendsimError, match="--var 1=VALUE"):
        plan(script, given={"2": "8000"})
    for value in ("1", ""):
        assert plan(script, given={"1": value}).scenario.instances["server"].env["VLLM_DP_SIZE"] == value


@pytest.mark.parametrize("name", ["Qwen3.9-27B", "DeepSeek-V3.3", "DeepSeek-R1-Distill-Other-8B"])
def test_a_model_without_a_preset_has_to_be_named(plan, name):
    with pytest.raises(AscendsimError, match="--model"):
        plan(f"vllm serve /m/{name}")
    assert plan(f"vllm serve /m/{name}", model="qwen3-8b").scenario.model == "qwen3-8b"


def test_every_spelling_of_a_flag_comes_to_the_same(plan, write):
    write("max_num_seqs: 4\nport: 1\n", "c.yaml")
    flags = "--model qwen3-tiny --config c.yaml --port=2 --max_model_len 99 --additional-config.a.b 3"
    script = f"python3 -u -m vllm.entrypoints.openai.api_server \\\n {flags}\n"
    expected = {"max-num-seqs": 4, "port": "2", "max-model-len": "99", "additional-config": {"a": {"b": 3}}}
    assert plan(script).scenario.instances["server"].args == expected


TEMPLATE = (
    "export ASCEND_RT_VISIBLE_DEVICES=$1\nvllm serve qwen3-tiny --port $2 -dp $3 --data-parallel-rank $4 -tp $7\n"
)
LAUNCH = "python launch_online_dp.py --dp-size 2 --tp-size 2 --dp-address 192.0.2.1 --vllm-start-port 7100\n"


def test_the_launcher_calls_its_template_for_each_rank(plan, write):
    with pytest.raises(AscendsimError, match="template"):
        plan(LAUNCH)
    page = f"# A\n```bash\n{TEMPLATE}```\nThen:\n```sh\n{LAUNCH}```\n"
    from_a_page = plan(page, suffix="md")
    write(TEMPLATE, "run_dp_template.sh")
    for made in (from_a_page, plan(LAUNCH)):
        second = made.scenario.instances["server2"]
        assert (second.env["ASCEND_RT_VISIBLE_DEVICES"], second.args["port"]) == ("2,3", "7101")


def test_a_page_is_checked_one_deployment_at_a_time(plan):
    def tab(text):
        return '=== "Tab"\n\n    ```shell\n' + "".join(f"    {line}\n" for line in text.splitlines()) + "    ```\n"

    page = f"# One\n{tab(PREFILL)}{tab(DECODE)}```python\nvllm serve no\n```\n# Two\n{tab(pool(0))}"
    first, second = (plan(page, suffix="md", deployment=number) for number in (None, 2))
    assert [list(each.servers) for each in (first, second)] == [["prefill", "decode"], ["server"]]
    assert first.servers["decode"].where("kv-transfer-config").endswith("s0.md:12")


def test_a_page_lends_a_deployment_no_proxy_from_the_section_of_another(plan):
    def section(title, *texts):
        return f"# {title}\n" + "".join(f"```sh\n{text}\n```\n" for text in texts)

    shared = section("Proxies", PROXY, PROXY.replace("proxy_", "proxy_layerwise_"))
    page = section("One", LAYERWISE) + section("Two", PREFILL, DECODE, PROXY) + shared
    page = page.replace("&\nASCEND", "&\n```\n```sh\nASCEND")
    orders = [plan(page, suffix="md", deployment=number).proxy.order for number in (1, 2)]
    assert orders == ["decode-first", "prefill-first"]
    assert plan(page.replace("proxy_layerwise_", "proxy_"), suffix="md", deployment=1).proxy is None


def test_the_saved_scenario_is_the_one_that_ran(plan, write):
    scenario = plan(HOST + PREFILL + DECODE).scenario
    assert load(write(scenario_text(scenario), "elsewhere/saved.yaml")).model_dump() == scenario.model_dump()


def test_no_output_may_replace_a_script(write):
    script = write(PREFILL, "p.sh")
    assert (ascendsim("check", script, "--save", script).returncode, script.read_text()) == (2, PREFILL)


def test_a_tab_names_the_device_and_keeps_its_proxy_to_itself(plan):
    def tab(title, *scripts):
        blocks = "".join(f"Then:\n\n```sh\n{script}\n```\n\n" for script in scripts)
        return f'=== "{title}"\n\n' + textwrap.indent(blocks, "    ")

    page = "# PD\n\n" + tab("950DT", "echo", PREFILL, DECODE) + tab("A2", PREFILL, DECODE, PROXY)
    first, second = (plan(page, suffix="md", deployment=number) for number in (1, 2))
    assert (first.scenario.device, first.proxy) == ("950dt", None)
    assert (second.scenario.device, second.proxy.order) == ("910b3", "prefill-first")


@pytest.mark.parametrize(("hosts", "problems"), [("192.0.2.1", 1), ("$(cat /etc/our_hosts)", 0)])
def test_a_list_that_cannot_be_known_is_not_too_short(plan, hosts, problems):
    proxy = f"python load_balance_proxy_server_example.py --decoder-hosts {hosts} --decoder-ports 8101 8101"
    made = plan(HOST + PREFILL + DECODE + proxy)
    assert len(proxy_problems(made.proxy, of_servers(made.servers).values(), ("prefill", "decode"))) == problems


@pytest.mark.parametrize(
    ("path", "is_similar"),
    [("/w/Qwen3-8B", False), ("/w/Qwen2.5-7B-Instruct-w8a8/", False), ("/w/Qwen2.5-7B-Instruct-1M", True)],
)
def test_a_preset_of_a_similar_name_is_marked(plan, path, is_similar):
    assert plan(f"vllm serve {path}").scenario.stands_in_for == (path if is_similar else None)


def test_the_flags_of_the_scripts_master_are_read(plan):
    script = "mooncake_master --port 50088 --eviction_ratio=0.1 --default_kv_lease_ttl 11000 &\n" + pool(0)
    flags = plan(script).scenario.mooncake_master.model_dump(exclude_none=True)
    assert flags == {"eviction_ratio": 0.1, "default_kv_lease_ttl": 11000}


@pytest.mark.target(DEFAULT_TARGET)
def test_no_pool_config_is_supplied(plan, target, servers_for):
    scenario = plan(serve(0, "kv_both", "AscendStoreConnector", {})).scenario
    report = replay(scenario, Options(target, runner="light"), servers_for(target))
    assert "MOONCAKE_CONFIG_PATH" in report.findings[0].message


def test_a_line_of_assignments_ends_before_a_background_command(plan):
    script = "export PORT=8100\nA=1 B=2\nPORT=8200\nvllm serve /m/qwen3-tiny --port 8001 &\n"
    servers = plan(script + "vllm serve /m/qwen3-tiny --port $PORT --max-num-seqs $B &").scenario.instances
    assert [str(servers["server2"].args[flag]) for flag in ("port", "max-num-seqs")] == ["8200", "2"]
