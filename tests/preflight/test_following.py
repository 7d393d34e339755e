"""`check` runs the middle ranks of a wide TP group as followers, and confirms what they find on the real runner."""

import pytest
from launch_scripts import HOST, serve
from outcomes import assert_passes, edit, errors

from ascendsim import events, load
from ascendsim.preflight import following
from ascendsim.preflight.judging import judge
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.scenario.scale import followed

RELEASE = "0.35.0rc1"  # The slips below are edits of its source.
SIZES = {side: {"dp_size": 1, "tp_size": 4} for side in ("prefill", "decode")}
FLAGS = "-tp 4 --enforce-eager --max-model-len 512 --max-num-seqs 2"
PAIR = serve(0, "kv_producer", extra=SIZES, flags=FLAGS) + serve(1, "kv_consumer", extra=SIZES, flags=FLAGS)
PAIR = PAIR.replace("DEVICES=0 ", "DEVICES=0,1,2,3 ").replace("DEVICES=1 ", "DEVICES=4,5,6,7 ")
SINGLE = f"vllm serve /models/qwen3-tiny {FLAGS}"
ON_RANK = "(__import__('os').environ.get('SLIP') == f'{kind}{{torch.distributed.get_rank()}}')"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], {"server": 4}),
        (["instances.server.args.tensor-parallel-size=3"], {}),
        (["instances.server.args.prefill-context-parallel-size=2"], {"server": 8}),
        (["instances.server.args.enable-batch-sharded-sampling=true"], {}),
        (["scale=full"], {}),
        (["runner=light"], {}),
    ],
)
def test_only_a_wide_group_of_real_runners_has_followers(overrides, expected):
    assert followed(load("single", overrides=["instances.server.args.tensor-parallel-size=4", *overrides])) == expected


MISREAD = events.Misread(2, "stale", None, 0, 1)


@pytest.mark.parametrize(
    ("log", "runs"),
    [
        ([], 1),
        ([events.KVMisread(0, "a", "worker2", 1, MISREAD)], 2),
        ([events.KVMisread(0, "a", "worker2", 1, MISREAD), events.KVRecomputed(0, "a", "worker2", 1, False)], 1),
        ([events.GapHit(0, "a", None, "a thing", process="worker2")], 2),
        ([events.GapHit(0, "a", None, "a thing", process="worker1")], 1),
    ],
)
def test_a_followers_trouble_repeats_the_run(log, runs):
    scenario, given = load("single"), []

    def run(followers):
        given.append(followers)
        for event in [events.FollowerStarted(0, "a", "worker2"), *log] if followers else ():
            followers.on(event)
        return blank_report(scenario, Options())

    report = following.with_followers(scenario, run)
    assert (len(given), any("worker2 in a" in each for each in report.unchecked)) == (runs, runs == 1)


@pytest.fixture(scope="module")
def checkout(copy_of):
    copy = copy_of(RELEASE)
    after = "        seq_lens = self.input_buffers.seq_lens[:num_reqs_padded]\n"
    shift = f"        self.input_buffers.positions += int{ON_RANK.format(kind='runner')}\n"
    edit(copy / "vllm_ascend/worker/v2/model_runner.py", after, shift + after)
    read = "self.engine.batch_transfer_sync_read(session_id, src_list, dst_list, length_list)"
    connector = copy / "vllm_ascend/distributed/kv_transfer/kv_p2p/mooncake_connector.py"
    edit(connector, read, f"0 if {ON_RANK.format(kind='connector')} else {read}")
    return str(copy)


@pytest.fixture
def check(plan, checkout, servers_for):
    def check(script, slip):
        made, said = plan(f"{HOST}export SLIP={slip}\n{script}"), []
        made.scenario.__dict__["frontend"] = "stand-in"
        made.scenario.workload.__dict__["fill_cache"] = False
        report = judge(made, Options(checkout, progress=said.append), servers_for(checkout))[0]
        return report, any(line.startswith("Repeating") for line in said)

    return check


@pytest.mark.releases
@pytest.mark.target(RELEASE, group="followers")
def test_a_slip_in_the_runner_of_rank_1_fails(check):
    assert errors(check(SINGLE, "runner1")[0]) == ["wrong-kv"]


@pytest.mark.releases
@pytest.mark.target(RELEASE, group="followers")
def test_a_followers_runner_is_named_as_not_checked(check):
    report, is_repeated = check(PAIR, "runner2")
    assert_passes(report)
    assert (is_repeated, sum("runner of worker2 in" in each for each in report.unchecked)) == (False, 2)


@pytest.mark.releases
@pytest.mark.target(RELEASE, group="followers")
def test_a_slip_in_a_followers_connector_is_confirmed_on_the_real_runner(check):
    report, is_repeated = check(PAIR, "connector2")
    assert (errors(report), is_repeated, report.findings[0].details.misread.rank) == (["wrong-kv"], True, 2)


@pytest.mark.releases
@pytest.mark.target(RELEASE, group="followers")
@pytest.mark.parametrize(("slip", "failing"), [("none", []), ("runner1", ["wrong-kv"])])
@pytest.mark.parametrize("sizes", ["-tp 2 --prefill-context-parallel-size 2", "-tp 4 --decode-context-parallel-size 4"])
def test_ranks_that_share_a_context_have_followers_too(check, sizes, slip, failing):
    report, is_repeated = check(f"vllm serve /models/deepseek-tiny {FLAGS.replace('-tp 4', sizes)}", slip)
    assert (errors(report), is_repeated) == (failing, bool(failing))


@pytest.mark.releases
@pytest.mark.target(RELEASE, group="followers")
def test_a_follower_keeps_the_same_drafts_as_the_real_ranks(check):
    drafts = """--speculative-config '{"method": "mtp", "num_speculative_tokens": 3}'"""
    pair = PAIR.replace("qwen3-tiny", "hybrid-tiny").replace("ConnectorV1", "ConnectorV2")
    report, is_repeated = check(pair.replace("512 --max-num-seqs 2", f"2048 --max-num-seqs 8 {drafts}"), "none")
    assert (errors(report), is_repeated) == ([], False)


@pytest.mark.releases
@pytest.mark.target(RELEASE, group="followers")
def test_the_thread_of_eplb_does_not_wait_for_followers(check):
    eplb = """--eplb-config '{"num_redundant_experts": 4, "window_size": 4, "step_interval": 4, "use_async": true}'"""
    flags = f"{FLAGS} --quantization ascend --enable-expert-parallel --enable-eplb {eplb}"
    report, is_repeated = check(f"vllm serve /models/moe-tiny-w8a8 {flags}", "none")
    assert (report.verdict, is_repeated) == ("pass", False)
