"""Whose fault is an exception? Each case runs a few lines as the target, as a library or as ascendsim."""

import contextlib
import errno
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from in_process import StuckError

from ascendsim.events import Crashed, GapHit
from ascendsim.guest.compat.arguments import refuse
from ascendsim.guest.instrument import attribution, locations, placeholders, unsupported, upstream
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.shims.stdlib import threading
from ascendsim.protocol.messages import MockFailed

FILES = {
    "target": ("/checkout/vllm_ascend/worker.py", "vllm_ascend.worker"),
    "ours": (str(Path(attribution.__file__).with_name("stand_in.py")), "ascendsim.guest.instrument.stand_in"),
    "library": ("/runtime/library.py", "library"),
    "mock": ("/home/mine.py", "mine"),
}
NAMES = {"attribution": attribution, "unsupported": unsupported, "threading": threading, "refuse": refuse}
NAMES |= {"upstream": upstream, "Step": type("Step", (), {"__module__": "vllm_ascend.worker", "tokens": 1})}


@pytest.fixture
def outcome(simulation, monkeypatch):
    """Each frame is an owner and the body of its function, which calls the next frame as `inner()`."""
    monkeypatch.setattr(locations, "_target_folders", ["/checkout/vllm_ascend"])
    monkeypatch.setattr(attribution, "_configuring", False)
    monkeypatch.setattr(attribution, "_misled", {})  # Code objects with the same text are equal.
    monkeypatch.setattr(upstream, "_lost", {"lost": {"vllm_ascend.worker"}})

    def outcome(*frames):
        inner = None
        for owner, body in reversed(frames):
            file, module = FILES[owner]
            names = NAMES | {"__name__": module, "inner": inner, "placeholders": placeholders}
            exec(compile(f"def function():\n{textwrap.indent(body, '    ')}", file, "exec"), names)
            inner = names["function"]

        def main():
            process = this_process()
            process.spec = replace(process.spec, run=replace(process.spec.run, mocks={"runner": "mine:Runner"}))
            try:
                inner()
            except Exception as error:
                attribution.report(error, fatal=False)

        with contextlib.suppress(StuckError):
            simulation.run(main)
        [event] = (each for each in simulation.world.events if isinstance(each, Crashed | GapHit | MockFailed))
        return event

    return outcome


CALLS = ("target", "inner()")
THE_TARGETS = {
    "its own error": [("target", "1 / 0")],
    "its failure to install a hook": [("target", "raise RuntimeError('Failed to install the hook, and so on')")],
    "its own assert": [("target", "assert False")],
    "its misuse of a library": [CALLS, ("library", "raise KeyError")],
    "an exception that we emulate": [CALLS, ("ours", "raise attribution.emulated(RuntimeError())")],
    "its misuse of a virtual lock": [("target", "threading.Lock().release()")],
    "a call that we only pass on": [CALLS, ("ours", "attribution.pass_on(inner)"), ("library", "1 / 0")],
    "a native call that we only pass on": [CALLS, ("ours", "attribution.pass_on(int, 'x')")],
    "its callback, which we call": [CALLS, ("ours", "inner()"), ("target", "1 / 0")],
    "a missing module of its own": [("target", "raise ImportError(name='vllm_ascend.gone')")],
    "a missing attribute of its own": [("target", "type('Own', (), {})().gone")],
    "its callback, which a mock calls": [("mock", "inner()"), ("target", "1 / 0")],
}
OURS = {
    "our own error": [CALLS, ("ours", "1 / 0")],
    "our own assert": [CALLS, ("ours", "assert False")],
    "a raise that is not marked": [CALLS, ("ours", "raise RuntimeError('we cannot')")],
    "our logic beside a call that we pass on": [CALLS, ("ours", "attribution.pass_on(int, 1 / 0)")],
    "our misuse of a library": [CALLS, ("ours", "inner()"), ("library", "raise KeyError")],
    "ours, wrapped by the target": [("target", "try: inner()\nexcept Exception: raise OSError"), ("ours", "assert 0")],
    "a package that we lack": [("target", "import a_package_that_we_lack")],
    "an attribute that a stand-in lacks": [("target", "threading.Lock().gone")],
    "an argument that a stand-in lacks": [("target", "threading.Event().wait(gone=1)")],
    "a placeholder": [("target", "placeholders.placeholder('torch_npu.new_op')()")],
    "a placeholder as a number": [("target", "int(placeholders.placeholder('torch_npu.LIMIT'))")],
    "a placeholder in a comparison": [("target", "1 < placeholders.placeholder('torch_npu.LIMIT')")],
    "a placeholder in a sum": [("target", "1 + placeholders.placeholder('torch_npu.LIMIT')")],
    "what we withhold": [CALLS, ("ours", "raise unsupported.WithheldError(1, 'a program')")],
    "a check of a made-up value": [("target", "attribution.mark_caller_misled('a value')\nassert False")],
    "advice to install": [("target", "raise RuntimeError('No toolkit. Set PATH or install one.')")],
    "a native library that is missing": [("target", "raise RuntimeError('This needs libthing.so')")],
    "our machine's memory": [("target", "raise MemoryError")],
}


@pytest.mark.parametrize("case", THE_TARGETS)
def test_this_is_a_crash_of_the_target(outcome, case):
    event = outcome(*THE_TARGETS[case])
    assert (type(event), event.where, event.deliberate) == (Crashed, "vllm_ascend/worker.py:2", False)


@pytest.mark.parametrize("case", OURS)
def test_this_is_a_gap_of_ours(outcome, case):
    assert isinstance(outcome(*OURS[case]), GapHit)


@pytest.mark.parametrize(
    "use",
    [
        "Step().lost",
        "upstream.assign(Step(), 'lost', 1)",
        "upstream.patch(Step, 'lost', lambda method: 0)",
        "upstream.probe(Step(), 'lost')",
        "upstream.has(type('Child', (Step,), {}), 'lost')",
    ],
)
def test_a_name_that_upstream_has_moved_is_a_gap_with_the_file_to_adapt(outcome, use):
    gap = outcome(CALLS, ("ours", use))
    assert ".lost, which upstream may have renamed" in gap.what
    assert gap.what.endswith("ascendsim/guest/instrument/stand_in.py:2")


def test_a_probe_may_miss_a_name_that_its_owner_never_had(outcome):
    probing = "assert upstream.probe(Step(), 'later', 7) == 7 and not upstream.has(3, 'lost')"
    assert isinstance(outcome(("target", "inner(); 1 / 0"), ("ours", probing)), Crashed)


PATCHED = """
class Own:
    def step(self, {parameter}, more=0): return {parameter} + more
upstream.patch(Own, 'step', lambda step, owner, tokens, **others: 2 * step(owner, tokens, **others))
assert Own().step({arguments}) == 6
raise KeyError('served')
"""


@pytest.mark.parametrize(
    ("parameter", "arguments", "words"),
    [
        ("tokens", "3", "served"),
        ("count", "more=1, count=2", "served"),
        ("tokens", "count=3", "unexpected keyword argument 'count'"),
    ],
)
def test_a_patch_binds_arguments_as_the_original_does(outcome, parameter, arguments, words):
    assert words in outcome(("target", PATCHED.format(parameter=parameter, arguments=arguments))).message


def test_a_mock_that_raises_is_bad_input(outcome):
    assert outcome(CALLS, ("mock", "inner()"), ("library", "1 / 0")).interface == "runner"


@pytest.mark.parametrize(
    ("body", "deliberate"),
    [
        ("refuse('no such flag')", True),
        ("raise ValueError('too long')", True),
        ("raise NotImplementedError('not on this device')", True),
        ("raise NotImplementedError", False),
        ("int('x')", False),
        ("raise RuntimeError('no')", False),
        ("attribution.begin_configuring(); raise RuntimeError('no')", True),
        ("attribution.begin_configuring(); assert False, 'no'", True),
        ("attribution.begin_configuring(); assert False", False),
        ("attribution.begin_configuring(); None.gone", False),
    ],
)
def test_only_what_the_target_raises_on_purpose_is_a_refusal(outcome, body, deliberate):
    assert outcome(("target", body)).deliberate is deliberate


def test_a_crash_keeps_its_errno(outcome):
    assert outcome(("target", f"raise OSError({errno.EADDRINUSE}, 'taken')")).errno == errno.EADDRINUSE
