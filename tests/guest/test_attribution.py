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
from ascendsim.guest.instrument import attribution, locations, placeholders, unsupported
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.shims.stdlib import threading
from ascendsim.protocol import MockFailed

FILES = {
    "target": ("/checkout/vllm_ascend/worker.py", "vllm_ascend.worker"),
    "ours": (str(Path(attribution.__file__).with_name("stand_in.py")), "ascendsim.guest.instrument.stand_in"),
    "library": ("/runtime/library.py", "library"),
    "mock": ("/home/mine.py", "mine"),
}
NAMES = {"attribution": attribution, "unsupported": unsupported, "threading": threading, "refuse": refuse}


@pytest.fixture
def outcome(simulation, monkeypatch):
    """Each frame is an owner and the body of its function, which calls the next frame as `inner()`."""
    monkeypatch.setattr(locations, "_target_folders", ["/checkout/vllm_ascend"])
    monkeypatch.setattr(attribution, "_configuring", False)
    for name in ("_transparent", "_read_fake_value"):  # Code objects with the same text are equal.
        monkeypatch.setattr(attribution, name, set(getattr(attribution, name)))

    def outcome(*frames):
        inner = None
        for owner, body in reversed(frames):
            file, module = FILES[owner.removeprefix("transparent ")]
            names = NAMES | {"__name__": module, "inner": inner, "placeholders": placeholders}
            exec(compile(f"def function():\n{textwrap.indent(body, '    ')}", file, "exec"), names)
            inner = attribution.transparent(names["function"]) if owner.startswith("transparent") else names["function"]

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
    "a call that we only pass on": [CALLS, ("transparent ours", "inner()"), ("library", "1 / 0")],
    "a native call that we only pass on": [CALLS, ("transparent ours", "int('x')")],
    "its callback, which we call": [CALLS, ("ours", "inner()"), ("target", "1 / 0")],
    "a missing module of its own": [("target", "raise ImportError(name='vllm_ascend.gone')")],
    "a missing attribute of its own": [("target", "type('Own', (), {})().gone")],
    "its callback, which a mock calls": [("mock", "inner()"), ("target", "1 / 0")],
}
OURS = {
    "our own error": [CALLS, ("ours", "1 / 0")],
    "our own assert": [CALLS, ("ours", "assert False")],
    "a raise that is not marked": [CALLS, ("ours", "raise RuntimeError('we cannot')")],
    "an assert where we only pass a call on": [CALLS, ("transparent ours", "assert False")],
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
    "a check of a made-up value": [("target", "attribution.mark_caller_read_fake_value()\nassert False")],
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
