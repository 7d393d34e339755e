"""After a lack of memory, `check` tries settings until one fits."""

from dataclasses import replace

import pytest

from ascendsim.checks.memory import DeviceFull
from ascendsim.checks.start import NeverReady, StartRefused
from ascendsim.findings import Finding
from ascendsim.preflight.fitting import search, with_fitting
from ascendsim.preflight.judging import judge
from ascendsim.preflight.planning.building import build
from ascendsim.preflight.reading.sources import read_launches
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.scenario.cluster import DEVICES
from ascendsim.scenario.schema import Scenario

GIB = 1 << 30
NO_ROOM = StartRefused("ValueError: No available memory for the cache blocks", topic="kv-cache-memory")
TOO_LONG = StartRefused("ValueError: ... the estimated maximum model length is 20000.", topic="kv-cache-memory")
TOO_GREEDY = StartRefused("ValueError: Free memory on device (60.58/60.96 GiB) on startup is less than desired")


def full(weights, kv):
    used = (weights + kv) * GIB
    return DeviceFull(("a",), "node0", 0, used, 60 * GIB, weights * GIB, kv * GIB, full_load_bytes=used)


def searched(instances, *outcomes):
    """Return the search's sentence and its trials, if the first run and each trial end as `outcomes` say."""
    scenario = Scenario.model_validate({"instances": instances})
    blank, trials = blank_report(scenario, Options()), []
    last = list(instances)[-1]
    reports = iter([replace(blank, findings=[Finding.at(0, last, each)] if each else []) for each in outcomes])

    def run(trial, words):
        trials.append(trial)
        return next(reports)

    return search(next(reports), scenario, run), trials


@pytest.mark.parametrize(
    ("args", "problem", "flag", "value"),
    [
        ("--gpu-memory-utilization 0.95", full(20, 42), "gpu-memory-utilization", 0.9),
        ("--num-gpu-blocks-override 1000", full(9, 100), "num-gpu-blocks-override", 500),
        ("--kv-cache-memory-bytes 100G", full(9, 100), "kv-cache-memory-bytes", 53_600_000_000),
        ("--tensor-parallel-size 2", full(140, 0), "tensor-parallel-size", 8),
        ("", TOO_LONG, "max-model-len", 17408),
        ("--gpu-memory-utilization 0.3", NO_ROOM, "gpu-memory-utilization", 0.95),
        ("--gpu-memory-utilization 1.0", TOO_GREEDY, "gpu-memory-utilization", 0.95),
    ],
)
def test_the_setting_that_is_named_is_the_one_that_was_tried(args, problem, flag, value):
    sentence, [trial] = searched({"a": {"args": args}}, problem, None)
    assert trial.instances["a"].args[flag] == value
    assert sentence == f"We tried --{flag} {value}, and that fits."


def test_a_trial_that_still_lacks_memory_leads_to_a_further_setting():
    sentence, _ = searched({"a": {}}, NO_ROOM, TOO_LONG, None)
    assert sentence == "We tried --gpu-memory-utilization 0.95 and --max-model-len 17408, and that fits."


def test_servers_on_one_device_split_it():
    sentence, _ = searched({name: {"env": {DEVICES: "0"}} for name in "ab"}, TOO_GREEDY, None)
    assert sentence == "We tried --gpu-memory-utilization 0.45, and that fits."


def test_no_setting_is_said_to_fit_unless_its_trial_started():
    assert searched({"a": {}}, NO_ROOM, NO_ROOM, NO_ROOM, NO_ROOM)[0].startswith("Nothing that we tried fits")
    assert searched({"a": {}}, TOO_LONG, NeverReady())[0].endswith("stops for another reason.")


def test_weights_that_no_host_holds_need_more_devices():
    sentence, trials = searched({"a": {}}, full(1300, 0))
    assert (trials, "more devices" in sentence) == ([], True)


@pytest.mark.target("0.35.0rc1")
def test_a_script_whose_weights_do_not_fit_gets_a_size_that_does(write, target, servers_for):
    script = write("vllm serve /models/Qwen3-32B --max-model-len 1024 --enforce-eager\n", "serve.sh")
    plan = build(read_launches([script], {}), None, ["device=910b4", "frontend=stand-in"])
    options, servers = Options(target, runner="light"), servers_for(target)
    report = with_fitting(*judge(plan, options, servers), options, servers)
    finding = report.findings[0]
    assert (report.verdict, finding.code, finding.details.kv_bytes) == ("fail", "device-full", 0)
    assert finding.remedy.endswith("We tried --tensor-parallel-size 4, and that fits.")
