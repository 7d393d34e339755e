from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ascendsim import load
from ascendsim.checks.crash import InstanceCrashed
from ascendsim.cli.sharing import shared
from ascendsim.findings import Finding
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import blank_report
from ascendsim.scenario.saving import scenario_text

BLANK = blank_report(load("single"), Options())
PIECES = ["```", "````\n", "\n", "\n\n", "# ", "<img src=x>", "</p>", "[a](b)", "@someone", "~~~", "word"]


def with_text(text):
    findings = [Finding.at(0, text, InstanceCrashed(f"KeyError: {text}"), "worker.py:1")]
    return replace(BLANK, scenario=text, notes=[text], findings=findings, verdict="fail")


def parts_of(text):
    tokens = MarkdownIt().parse(shared(with_text(text), [f"# {text}"], []))
    outside = "".join(each.content for each in tokens if each.type != "fence")
    return [each.type for each in tokens], outside.count("<"), "@someone" in outside


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_users_text_stays_text(text):
    assert parts_of(text) == parts_of("word")


def test_it_has_the_versions_the_scenario_the_command_and_no_secret(write):
    scenario = load("single", overrides=["instances.server.env.HF_TOKEN=qzx-made-up", "workload.requests=3"])
    report = with_text("no login with qzx-made-up")
    text = shared(report, [scenario_text(scenario)], ["--target", "0.26.0rc1"])
    finding, saved, command = (each.content for each in MarkdownIt().parse(text) if each.type == "fence")
    assert ("qzx" in text, "KeyError: no login with REDACTED1" in finding) == (False, True)
    assert load(write(saved)).workload.requests == 3
    assert command == "ascendsim run scenario.yaml --target 0.26.0rc1\n"
    assert all(words in text for words in (f"vllm-ascend {BLANK.target}", "What was not judged", "not on an NPU"))
