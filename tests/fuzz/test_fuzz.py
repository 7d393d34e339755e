import json
import signal
import subprocess

import pytest
from command import COMMAND
from leftovers import comes_true, working_in
from outcomes import errors

from ascendsim import load
from ascendsim.fuzz.campaign import Campaign
from ascendsim.fuzz.execute import FuzzTarget
from ascendsim.fuzz.saving import saved_report
from ascendsim.parallel.threads import ThreadExecutor
from ascendsim.replay.options import Options, with_options
from ascendsim.replay.preparing import blank_report
from ascendsim.targets.catalog import DEFAULT_TARGET

OLD = "0.26.0rc1"
ASYNC = [
    f"instances.{name}.args.kv-transfer-config.kv_connector_extra_config.load_async=true"
    for name in ("first", "second")
]


@pytest.fixture
def fuzz(target, servers_for, tmp_path):
    def fuzz(name, *overrides, seeds, jobs=1, snapshots=True, runner="light"):
        options = Options(target, runner=runner)
        scenario = with_options(load(name, overrides=overrides), options)
        campaign = Campaign(
            FuzzTarget(scenario, options, snapshots), blank_report(scenario, options), lambda text: None
        )
        with ThreadExecutor(jobs, servers_for(target)) as executor:
            campaign.run(executor, seeds, None)
        return saved_report(campaign, tmp_path)

    return fuzz


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
def test_a_campaign_in_which_nothing_was_judged_is_no_pass(fuzz):
    assert fuzz("single", "instances.server.args.distributed-executor-backend=ray", seeds=2).verdict == "unsupported"


@pytest.mark.releases
@pytest.mark.target(DEFAULT_TARGET)
@pytest.mark.parametrize(("overrides", "runner"), [((), "real"), (("mocks.wrapper=own_mocks:SharesMemory",), "light")])
def test_a_snapshot_that_cannot_be_taken_says_why(fuzz, overrides, runner):
    notes = fuzz("single", *overrides, seeds=1, runner=runner).notes
    assert sum("a process has the shared memory" in note for note in notes) == len(overrides)


@pytest.mark.target(DEFAULT_TARGET)
def test_snapshots_and_jobs_change_no_digest(fuzz):
    plain, spread, fresh = (fuzz("single", seeds=4, **way) for way in ({}, {"jobs": 2}, {"snapshots": False}))
    assert (plain.verdict, plain.seeds, sum(plain.faults.values()) > 0) == ("pass", 4, True)
    assert plain.digest == spread.digest == fresh.digest != fuzz("single", "seed=1", seeds=4).digest


@pytest.mark.releases
@pytest.mark.target(OLD)
def test_nor_do_they_with_a_connector(fuzz):
    plain, fresh = fuzz("pd-mooncake", seeds=6, jobs=2), fuzz("pd-mooncake", seeds=6, snapshots=False)
    assert plain.digest == fresh.digest
    [connector] = [each for each in plain.coverage if each.file.endswith("/mooncake_connector.py")]
    assert 0 < connector.covered == connector.statements - len(connector.missed) < connector.statements


@pytest.mark.releases
@pytest.mark.target(OLD)
def test_aborts_during_a_load_are_found_shrunk_and_confirmed_and_are_gone_later(fuzz, play):
    report = fuzz("kv-pool", *ASYNC, seeds=70)
    failures = [each for each in report.failures if set(each.faults) == {"abort"}]
    assert {each.check for each in failures} >= {"leak", "crash"}, (report.failures, report.unsupported)
    for failure in failures:
        assert (failure.requests <= 3, failure.confirmed) == (True, True)
        assert failure.check in errors(play(failure.scenario))
        assert errors(play(failure.scenario, on="0.35.0rc1")) == []


@pytest.mark.target(OLD)
@pytest.mark.releases
def test_a_seed_gets_the_transport_that_a_run_gets(fuzz):
    assert "transport" not in [each.check for each in fuzz("kv-pool", seeds=1).failures]


@pytest.mark.target(OLD)
def test_a_fault_of_the_users_own_is_shrunk_to_one_request_and_replays(fuzz, play):
    [failure] = fuzz("pd-mooncake", "mocks.transfer=own_mocks:SkipsASegment", seeds=2).failures
    assert errors(play(failure.scenario)) == [failure.check] == ["wrong-kv"]


@pytest.mark.releases
@pytest.mark.target(OLD, group="cli")
def test_ctrl_c_keeps_what_was_found(target, scratch, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch))
    flags = (
        "--target",
        target,
        "--seeds=9999",
        "--out",
        tmp_path,
        "--json",
        tmp_path / "r",
        *(f"--set={x}" for x in ASYNC),
    )
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [*COMMAND, "fuzz", "kv-pool", *flags], stderr=subprocess.PIPE, text=True, preexec_fn=default
    ) as run:
        next(line for line in run.stderr if " failed" in line and " 0 failed" not in line)
        run.send_signal(signal.SIGINT)
        assert ("Traceback" in run.stderr.read(), run.wait()) == (False, 130)
    assert comes_true(lambda: not working_in(scratch), 30)
    failures = json.loads((tmp_path / "r").read_text())["failures"]
    assert [load(each["scenario"]).seed for each in failures] == [each["seed"] for each in failures] != []
