"""A checkout in which the variable PLANTED removes a sync or a clean-up, or runs some code in each step."""

import json

import pytest
from clusters import alone, split
from outcomes import assert_passes, edit, errors, finding, on

from ascendsim import load
from ascendsim.replay.options import Options
from ascendsim.timing.bubble import bubble

RELEASE = "0.26.0rc1"
planted = pytest.mark.target(RELEASE, group="copies")
WORKER, RUNNER = "vllm_ascend/worker/worker.py", "vllm_ascend/worker/model_runner_v1.py"
GRAPHS, P2P = "vllm_ascend/compilation/acl_graph.py", "vllm_ascend/distributed/kv_transfer/kv_p2p"
PULL, PUSH = f"{P2P}/mooncake_connector.py", f"{P2P}/mooncake_layerwise_connector.py"
FEW = {"requests": 3, "input_tokens": [130, 300], "output_tokens": 4}
EAGER = {"enforce-eager": True}


def is_planted(name):
    return f"(__import__('os').environ.get('PLANTED') == '{name}')"


@pytest.fixture(scope="module")
def checkout(copy_of):
    copy, line = copy_of(RELEASE), "        self.log_memory_stats()\n"
    for index, name in enumerate(("CODE", "IDLE_CODE")):  # The second place is the dummy batch of an idle rank.
        code = f"        exec(__import__('os').environ.get('{name}', ''), {{**globals(), **locals()}})\n"
        edit(copy / WORKER, line, line + code, index)
    edit(
        copy / RUNNER,
        "        with _torch_cuda_wrapper():",
        "        self.kept = []\n        with _torch_cuda_wrapper():",
    )
    nothing = f"__import__('contextlib').nullcontext() if {is_planted('input-prep')} else"
    edit(copy / RUNNER, "with self.synchronize_input_prep():", f"with {nothing} self.synchronize_input_prep():")
    for file, name, call in (
        (PUSH, "sender", "send_task.wait_event.synchronize()"),
        (GRAPHS, "replay", "torch.npu.current_stream().synchronize()"),
    ):
        edit(copy / file, call, f"{is_planted(name)} or {call}")
    edit(
        copy / PULL,
        "if self.remote_sockets[remote_path]:",
        f"if self.remote_sockets[remote_path] and not {is_planted('sockets')}:",
    )
    edit(copy / PULL, "self.reqs_to_process.discard(", f"{is_planted('ids')} or self.reqs_to_process.discard(", 1)
    return copy


@pytest.fixture
def plant(run, checkout):
    def plant(scenario, name="", code="", idle_code=""):
        variables = {"PLANTED": name, "CODE": code, "IDLE_CODE": idle_code}
        settings = [f"instances.{each}.env={json.dumps(variables)}" for each in scenario["instances"]]
        return run(scenario, *settings, on=checkout, runner="real")

    return plant


def source(checkout, where):
    file, line = where.split(":")
    return (checkout / file).read_text().splitlines()[int(line) - 1]


def races(report):
    assert set(errors(report)) <= {"race"}, report.findings
    return [each.details for each in report.findings if each.check == "race"]


@planted
def test_inputs_that_are_prepared_without_waiting_for_the_last_copy(plant, checkout):
    scenario = alone(EAGER, workload=FEW)
    assert_passes(plant(scenario))
    found = races(plant(scenario, "input-prep"))
    assert {each.kind for each in found} == {"host-write"}
    assert all("copy_" in source(checkout, each.first.where) for each in found if "ascend" in each.first.where)
    assert any(each.second.where.startswith(RUNNER) for each in found)


@planted
def test_a_layerwise_sender_that_does_not_wait_for_the_layer(plant, checkout):
    scenario = split(EAGER, EAGER, connector="MooncakeLayerwiseConnector", workload=FEW)
    assert_passes(plant(scenario))
    [race] = races(plant(scenario, "sender"))
    assert (race.kind, race.first.writes, race.second.writes) == ("transfer", True, False)
    assert race.memory.startswith("the KV cache of model.layers.")
    assert race.second.where.startswith(PUSH)
    assert "batch_transfer_sync_write" in source(checkout, race.second.where)


@planted
def test_a_graph_that_is_updated_while_its_last_replay_may_run(plant):
    scenario = alone({"compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY"}}, workload=FEW)
    assert_passes(plant(scenario))
    [race] = races(plant(scenario, "replay"))
    assert (race.kind, race.first.where.partition(":")[0]) == ("graph-update", GRAPHS)


SETUP = """
side, main, done = torch.npu.Stream(), torch.npu.current_stream(), torch.npu.Event()
x, host = torch.arange(8, device='npu'), torch.zeros(8, dtype=torch.int64, pin_memory=True)
low = x < 4
"""
ON_SIDE = "side.wait_stream(main)\nwith torch.npu.stream(side): y = x + 1\n"
UPLOAD, DOWNLOAD = "x.copy_(host, non_blocking=True)\n", "host.copy_(x, non_blocking=True)\ndone.record()\n"
FROM_SIDE = """
side.wait_stream(main)
with torch.npu.stream(side): host.copy_(x, non_blocking=True)
x[:4].add_(1)
torch.npu.synchronize()
"""
IN_THREAD = """
import queue, threading
waited = queue.Queue()
threading.Thread(target=lambda: [{}, waited.put(0)]).start()
waited.get()
host.tolist()
"""
WITH_FLAG = """
import threading, time
flag = []
threading.Thread(target=lambda: [{}, flag.append(0)]).start()
while not flag: time.sleep(0.001)
y + 1
side.synchronize()
"""
CASES = {
    "another stream reads": ("with torch.npu.stream(side): x + 1\nside.synchronize()", "streams"),
    "another stream waits and reads": (ON_SIDE + "main.wait_stream(side)", None),
    "two streams write different halves": (
        "side.wait_stream(main)\nx[:4].add_(1)\nwith torch.npu.stream(side): x[4:].add_(1)\nside.synchronize()", None
    ),
    "a result is read too early": (ON_SIDE + "y + 1\nside.synchronize()", "streams"),
    "numpy overwrites a source": (UPLOAD + "x + 1\nhost.numpy()[2:4] = 7", "host-write"),
    "torch overwrites a source that is read later": (UPLOAD + "host.fill_(7)\nx + 1", "host-write"),
    "the same bytes again": (UPLOAD + "x + 1\nhost.numpy().fill(0)", None),
    "only padding changes": (UPLOAD + "x[:4] + 1\nhost.numpy()[4:] = 7", None),
    "where drops what changes": (UPLOAD + "x.where(low, x.new_ones(8))\nhost.numpy()[4:] = 7", None),
    "where picks what changes": (UPLOAD + "x.where(~low, x.new_ones(8))\nhost.numpy()[4:] = 7", "host-write"),
    "a copy brings the same bytes": (ON_SIDE + "x.copy_(torch.arange(8))\nside.synchronize()", None),
    "a copy brings other bytes": (ON_SIDE + "x.copy_(torch.arange(8) + 1)\nside.synchronize()", "streams"),
    "a thread finishes its stream, and sets a flag": (ON_SIDE + WITH_FLAG.format("side.synchronize()"), None),
    "a thread only sets a flag": (ON_SIDE + WITH_FLAG.format("0"), "streams"),
    "a pageable source": ("host = torch.zeros(8, dtype=torch.int64)\n" + UPLOAD + "x + 1\nhost.fill_(7)", None),
    "numpy reads too early": (DOWNLOAD + "host.numpy().sum()", "host-read"),
    "torch reads too early": (DOWNLOAD + "host + 1", "host-read"),
    "the host waits and reads": (DOWNLOAD + "done.synchronize()\nhost.tolist()", None),
    "the wrong stream is waited for": (DOWNLOAD + "side.synchronize()\nhost.tolist()", "host-read"),
    "another thread waits": (DOWNLOAD + IN_THREAD.format("done.synchronize()"), None),
    "another thread does not wait": (DOWNLOAD + IN_THREAD.format("0"), "host-read"),
    "a tensor is freed": (ON_SIDE + "del x\ntorch.arange(8, device='npu')", "freed"),
    "a copy's source changes": (FROM_SIDE + "host[:4].tolist()", "streams"),
    "a copy's source changes where nobody looks": (FROM_SIDE + "host[4:].tolist()", None),
    "a size that depends on values": (DOWNLOAD + "x.repeat_interleave(x)\nhost.tolist()", None),
    "a recorded tensor is freed": (ON_SIDE + "x.record_stream(side)\ndel x\ntorch.arange(8, device='npu')", None),
}  # fmt: skip


@planted
@pytest.mark.parametrize("case", CASES)
def test_only_what_nothing_orders_is_a_race(plant, case):
    code, kind = CASES[case]
    scenario = alone(EAGER, workload={"requests": 1, "input_tokens": 8, "output_tokens": 1})
    assert {each.kind for each in races(plant(scenario, code=SETUP + code))} == ({kind} if kind else set())


@planted
@pytest.mark.parametrize(
    ("name", "expected"),
    [("", None), ("sockets", "REQ sockets for tcp://"), ("ids", "KVCacheTaskTracker.reqs_to_process")],
)
def test_what_a_connector_keeps_of_each_request_is_growth(plant, name, expected):
    report = plant(split(EAGER, EAGER, workload=FEW | {"requests": 6, "concurrency": 2}), name)
    assert_passes(report)
    if expected:
        found = finding(report, "growth")
        assert (found.details.name.startswith(expected), found.where.partition(":")[0]) == (True, PULL)
    else:
        assert not report.findings


@planted
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()", "threads"),
        ("vars(self.model_runner).setdefault('seen', {}).update(scheduler_output.num_scheduled_tokens)", "container"),
    ],
)
def test_what_a_worker_keeps_of_each_step_is_growth(plant, code, kind):
    report = plant(alone(EAGER, workload=FEW | {"requests": 5, "concurrency": 1}), code=code)
    assert finding(report, "growth").details.kind == kind


@planted
@pytest.mark.parametrize(("when", "grows"), [("True", True), ("not kept", False)], ids=["each-step", "once"])
def test_a_list_that_the_first_step_fills_is_no_growth(plant, when, grows):
    code = f"kept = self.model_runner.kept\nif {when}: kept.extend(range(9))"
    report = plant(alone(EAGER, workload=FEW | {"requests": 5, "concurrency": 1}), code=code)
    assert bool(report.findings) == grows


@planted
def test_a_thread_pool_that_fills_up_is_no_growth(plant):
    code = """import concurrent.futures, time
pool = vars(self).get("pool") or vars(self).setdefault("pool", concurrent.futures.ThreadPoolExecutor(8))
[pool.submit(time.sleep, 0.01) for _ in range(8)]"""
    assert not plant(alone(EAGER, workload=FEW | {"requests": 5, "concurrency": 1}), code=code).findings


@planted
def test_blocks_that_a_time_out_frees_after_a_peer_has_died_in_its_transfer(plant):
    faults = [{"kind": "transfer-delay", "nth": 1, "seconds": 0.5}, {"kind": "kill", "instance": "decode0", "at": 0.3}]
    arrivals = [
        {"at": at, "input_tokens": 500, "output_tokens": 1, "via": via} for at, via in ((0, []), (600, ["prefill0"]))
    ]
    small = EAGER | {"max-model-len": 512, "num-gpu-blocks-override": 6}
    report = plant(split(small, small, workload={"arrivals": arrivals}, faults=faults))
    assert "race" not in errors(report)


@planted
def test_only_a_sync_that_orders_nothing_is_needless(checkout, servers_for, write):
    scenario = alone(EAGER, workload={"requests": 2, "input_tokens": 8, "output_tokens": 10})
    code = "import copy; copy.deepcopy(list(range(99))); torch.npu.Stream().synchronize()"
    scenario["instances"]["server"]["env"] = {"CODE": code}
    report = bubble(load(write(json.dumps(scenario))), Options(str(checkout)), None, servers_for(str(checkout)))
    assert len([each for each in report.sites if "synchronize" in each.op]) >= 3
    assert [hint.where.partition(":")[0] for hint in report.hints if hint.kind == "needless-sync"] == [WORKER]
    called = [each for each in report.sites if each.op.startswith("lines of") and each.source.startswith("exec(")]
    assert sum(each.count for each in called) > 99


@pytest.mark.parametrize("racy", [on("0.12.0rc1", True, slow=True), on("0.13.0", False, slow=True)])
def test_a_pool_that_saves_kv_which_the_forward_pass_has_yet_to_write(play, racy):
    found = races(play("kv-pool"))
    assert [(each.kind, each.second.what) for each in found] == [("transfer", "a save to the pool by first")] * racy


@pytest.mark.parametrize("racy", [on("0.12.0rc1", True), on("0.13.0", False, slow=True)])
def test_a_race_is_found_also_where_every_prompt_happens_to_fit_a_graph(play, racy):
    workload = "workload={requests: 2, input_tokens: 300, output_tokens: 2, shared_prefix_tokens: 256, rate: 200}"
    assert [each.kind for each in races(play("kv-pool", workload))] == ["transfer"] * racy


@planted
@pytest.mark.parametrize(
    ("kind", "code"), [("BlockRemoved", "announced-not-held"), ("BlockStored", "held-not-announced")]
)
def test_kv_events_that_get_lost(plant, kind, code):
    losing = f"""
from vllm.v1.core.block_pool import BlockPool
take = vars(BlockPool).get("whole") or setattr(BlockPool, "whole", BlockPool.take_events) or BlockPool.whole
BlockPool.take_events = lambda pool: [each for each in take(pool) if type(each).__name__ != "{kind}"]
"""
    args = {"kv-events-config": {"enable_kv_cache_events": True}, "max-model-len": 512, "num-gpu-blocks-override": 6}
    scenario = alone(EAGER | args, workload=FEW | {"input_tokens": 300, "concurrency": 1})
    assert finding(plant(scenario, code=losing), "kv-events").code == code


@planted
@pytest.mark.parametrize("case", ["torch overwrites a source that is read later", "only padding changes"])
def test_the_dummy_batch_of_an_idle_rank_is_watched_too(plant, case):
    code, kind = CASES[case]
    workload = {"requests": 1, "input_tokens": 8, "output_tokens": 1}
    scenario = alone(EAGER | {"data-parallel-size": 2}, model="moe-tiny", workload=workload)
    assert {each.kind for each in races(plant(scenario, idle_code=SETUP + code))} == ({kind} if kind else set())
