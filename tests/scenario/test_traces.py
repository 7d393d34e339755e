import pytest

from ascendsim import AscendsimError, load
from ascendsim.scenario.devices import find_device, profile_text
from ascendsim.scenario.workload import plan_traffic

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
AZURE += "2023-11-16 23:59:59.9799600,600,10\r\n2023-11-17 00:00:00.4799600,30,8\r\n"
BURSTGPT = "Timestamp,Model,Request tokens,Response tokens\n5,A,600,10\n5.2,A,99,0\n5.5,B,30,8\n"
MOONCAKE = (
    '{"timestamp": 1000, "input_length": 600, "output_length": 10, "hash_ids": [0, 1]}\n'
    '{"timestamp": 1500, "input_length": 30, "output_length": 8, "hash_ids": [0]}\n'
)


def replayed(write, content, more=""):
    write(content, "t")
    return list(plan_traffic(load(write(f"instances: {{a: {{}}}}\nworkload: {{trace: t{more}}}")), range(999)).requests)


@pytest.mark.parametrize("content", [AZURE, BURSTGPT, MOONCAKE])
def test_each_format_gives_the_same_requests(write, content):
    requests = [(round(each.arrival_ns, -4), len(each.prompt), each.max_tokens) for each in replayed(write, content)]
    assert requests == [(0, 600, 10), (500_000_000, 30, 8)]
    assert len(replayed(write, content, ", requests: 1")) == 1


@pytest.mark.parametrize(("content", "shared"), [(MOONCAKE, True), (AZURE, False)])
def test_equal_hash_ids_are_equal_prefixes(write, content, shared):
    first, second = replayed(write, content)
    assert (first.prompt[:30] == second.prompt) == shared


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (AZURE.replace("30,8", "x,8"), "t:3: "),
        (AZURE.replace("600", "-1"), "t:2: "),
        (MOONCAKE + "{}\n", "t:3: 'input_length'"),
        ("a,b\n1,2\n", "no header"),
    ],
)
def test_a_bad_row_is_named_by_its_line(write, content, words):
    with pytest.raises(AscendsimError, match=words):
        replayed(write, content)


@pytest.mark.parametrize(
    ("runner", "requests", "checked"), [("light", 100, 100), ("light", 5000, 625), ("real", 5000, 5000)]
)
def test_a_long_light_run_checks_a_sample(runner, requests, checked):
    sample = plan_traffic(
        load("single", overrides=[f"runner={runner}", f"workload.requests={requests}"]), range(9)
    ).sample
    assert sum(number in sample for number in range(requests)) == pytest.approx(checked, abs=3)


def device(write, text):
    write(text, "d.yaml")
    return find_device(load(write("instances: {a: {}}\ndevice: d.yaml")))


def test_a_saved_device_profile_reads_back_the_same(write):
    profile = device(write, "base: 910b4\nhost_scale: 2.5\nfitted_to: [benchmark]")
    assert (profile.host_scale, profile.hbm_bytes) == (2.5, 32 << 30)
    assert device(write, profile_text(profile)) == profile


@pytest.mark.parametrize(
    "line", ["host_scal: 1", "memory_efficiency: 0", "launch_us: .nan", "api_ms: true", "version: 2"]
)
def test_a_bad_figure_is_named_by_its_line(write, line):
    with pytest.raises(AscendsimError, match=r"d\.yaml:2"):
        device(write, f"base: a3\n{line}")
