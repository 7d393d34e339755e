"""The configs of upstream's hardware tests, in their three layouts."""

import json

import pytest

from ascendsim import AscendsimError

DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
CASES = """\
test_cases:
  - name: plain
    model: org/qwen3-tiny
    envs: {SERVER_PORT: DEFAULT_PORT, A: 1}
    kv_pool: {type: mooncake, master_port: 50088, config: {global_segment_size: 1GB, preferred_segment: false}}
    server_cmd: [--port, $SERVER_PORT]
    server_cmd_extra:
      - --seed
      - ${A}
  - name: split
    model: org/qwen3-tiny
    pd_server_envs: [{B: first}, {B: second}]
    pd_server_cmds:
      - [qwen3-tiny, --port, $PREFILL_PORT, --tensor-parallel-size, 2]
      - [qwen3-tiny, --port, $DECODE_PORT]
"""
BY_NODE = """\
num_nodes: 2
npu_per_node: 16
deployment:
  - envs: {SERVER_PORT: 8080}
    server_cmd: >
      vllm serve qwen3-tiny --port $SERVER_PORT -dp 2 --data-parallel-size-local 1
      --data-parallel-address $LOCAL_IP
  - server_cmd: >
      vllm serve qwen3-tiny --headless -dp 2 --data-parallel-size-local 1 --data-parallel-start-rank 1
      --data-parallel-address $MASTER_IP
"""
BY_RANK = """\
model: qwen3-tiny
num_nodes: 2
npu_per_node: 8
config:
  - {node_index: 1, port_start: 7100, dp_size: 2, dp_size_local: 2, tp_size: 2, dp_address: "${NODE_1_IP}"}
templates:
  - node_index: 1
    envs: {SERVER_PORT: "${PORT}", ASCEND_RT_VISIBLE_DEVICES: "${VISIBLE_DEVICES}"}
    server_cmd_template:
      [--port, $SERVER_PORT, -dp, "${DP_SIZE}", --data-parallel-rank, "${DP_RANK}",
       --data-parallel-address, "${DP_ADDRESS}"]
"""


def test_one_test_case_is_checked_at_a_time(plan):
    made = plan(CASES, suffix="yaml")
    [server] = made.scenario.instances.values()
    assert (server.args, made.servers["server"].where("seed")[-2:]) == ({"port": "8100", "seed": "1"}, ":8")
    pool = json.loads(server.files[server.env["MOONCAKE_CONFIG_PATH"]])
    assert (pool["global_segment_size"], pool["preferred_segment"]) == ("1GB", False)
    pair = plan(CASES, suffix="yaml", deployment=2).scenario.instances.values()
    assert [(each.env["B"], each.env[DEVICES]) for each in pair] == [("first", "0,1"), ("second", "2")]
    assert len({each.args["port"] for each in pair}) == 2
    with pytest.raises(AscendsimError, match="only 2 test cases"):
        plan(CASES, suffix="yaml", deployment=3)


def test_each_node_has_its_command(plan):
    scenario = plan(BY_NODE, suffix="yaml").scenario
    first, second = scenario.instances.values()
    assert first.args["data-parallel-address"] == second.args["data-parallel-address"] == first.env["VLLM_HOST_IP"]
    assert (first.host != second.host, first.args["port"], scenario.device) == (True, "8080", "a3")


def test_a_template_is_filled_in_for_each_rank(plan):
    ranks = plan(BY_RANK, suffix="yaml").scenario.instances.values()
    found = [(each.args["port"], each.args["data-parallel-rank"], each.env[DEVICES]) for each in ranks]
    assert found == [("7100", "0", "0,1"), ("7101", "1", "2,3")]
    assert all(each.args["data-parallel-address"] == each.env["VLLM_HOST_IP"] for each in ranks)


def test_memcache_gives_the_workers_no_memory_as_the_harness_does(plan):
    pool = "{type: memcache, config: {local: {ock.mmc.local_service.dram.size: 10GB, ock.mmc.log_level: info}}}"
    made = plan(f"test_cases: [{{name: a, model: qwen3-tiny, kv_pool: {pool}, server_cmd: []}}]", suffix="yaml")
    [config] = made.reading.supplied.values()
    assert {"ock.mmc.local_service.dram.size = 0GB", "ock.mmc.log_level = info"} <= {*config.text.splitlines()}
