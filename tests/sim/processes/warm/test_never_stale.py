import os
import shutil
import signal

import edited_checkout
import psutil
import pytest
from edited_checkout import FILES, content
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import ascendsim
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.sim.processes.servers import ServerPool, default_order
from ascendsim.sim.processes.warm import client
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import resolve

KINDS, DIGITS = st.sampled_from(list(FILES)), st.integers(0, 9)


class Contributor(RuleBasedStateMachine):
    """Every change is followed by a run, which must see the files as they are now. One server serves all examples."""

    checkout = None
    digits = dict.fromkeys([*FILES, "variable"], 0)
    earlier = []  # noqa: RUF012
    warm_runs = 0

    def path(self, kind):
        package = self.checkout / "vllm_ascend/extra/__init__.py"
        return package if kind == "eager" and package.exists() else self.checkout / FILES[kind]

    def remember(self, kind):
        self.earlier.append((kind, self.digits[kind], self.path(kind).stat()))

    @rule(kind=KINDS, digit=DIGITS, keep_time=st.booleans())
    def edit(self, kind, digit, keep_time):
        self.remember(kind)
        self.write(kind, digit, self.path(kind).stat() if keep_time else None)

    @precondition(lambda self: self.earlier)
    @rule()
    def revert(self):
        self.write(*self.earlier.pop())

    def write(self, kind, digit, times):
        self.path(kind).write_text(content(kind, digit))
        if times:
            os.utime(self.path(kind), ns=(times.st_atime_ns, times.st_mtime_ns))
        self.digits[kind] = digit
        self.run()

    @rule(kind=KINDS, digit=DIGITS)
    def rename_another_file_over_one(self, kind, digit):
        self.remember(kind)
        (draft := self.checkout / "draft").write_text(content(kind, digit))
        draft.replace(self.path(kind))
        self.digits[kind] = digit
        self.run()

    @rule(digit=DIGITS)
    def add_or_remove_a_package_that_hides_the_module(self, digit):
        if (folder := self.checkout / "vllm_ascend/extra").exists():
            shutil.rmtree(folder)
            self.digits["eager"] = int(self.path("eager").read_text().split()[-1])
        else:
            folder.mkdir()
            (folder / "__init__.py").write_text(content("eager", digit))
            self.digits["eager"] = digit
        self.run()

    @rule(digit=st.integers(0, 1))
    def set_the_variable(self, digit):
        self.digits["variable"] = digit
        self.run()

    @rule(index=st.integers(0, 3), ending=st.sampled_from([signal.SIGKILL, signal.SIGSTOP]))
    def kill_or_stop_a_process_of_the_server(self, index, ending):
        keeper = psutil.Process(client.status().pid)
        living = [each for each in keeper.children(recursive=True) if each.status() == psutil.STATUS_SLEEPING]
        victim = [*reversed(living), keeper][min(index, len(living))]
        victim.send_signal(ending)
        self.run()
        if victim == keeper:
            client.warm(default_order(resolve(str(self.checkout), None, Cache())), lambda text: None)

    @rule()
    def run(self):
        overrides = [*edited_checkout.SMALL, f"instances.server.env.EXTRA={self.digits['variable']}"]
        with ServerPool() as servers:
            report = replay(ascendsim.load("single", overrides=overrides), Options(str(self.checkout)), servers)
            Contributor.warm_runs += not servers.cold_targets
        wanted = "".join(str(self.digits[kind]) for kind in ("eager", "data", "variable", "lazy"))
        assert edited_checkout.seen_by(report) == wanted


@pytest.mark.target(DEFAULT_TARGET, group="warm")
@pytest.mark.parametrize(("examples", "steps"), [(1, 8), pytest.param(6, 15, marks=pytest.mark.releases)])
def test_no_sequence_of_edits_and_kills_gives_a_stale_verdict(examples, steps, kept_checkout):
    Contributor.checkout, Contributor.warm_runs = kept_checkout, 0
    Contributor.digits, Contributor.earlier = dict.fromkeys(Contributor.digits, 0), []
    run_state_machine_as_test(
        Contributor, settings=settings(max_examples=examples, stateful_step_count=steps, phases=["generate"])
    )
    assert Contributor.warm_runs >= steps // 2
