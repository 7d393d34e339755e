"""The digest covers what the checks read, and nothing that only a form of report asks for."""

from dataclasses import replace

import pytest
from faulty_logs import LOGS, judge

from ascendsim import events
from ascendsim.report.readers.tally import Tally

STEP = events.StepTimed(0, "a", "worker", 1, 1, 1, True, (), (("syncs", 1),), spans=(("host:prepare", 0, 1),))
SITE = events.Site("syncs", "item", "a.py:1", "f", "x.item()")


def digest(log):
    tally = Tally()
    for event in log:
        tally.on(event)
    return tally.digest(judge(log))


@pytest.mark.parametrize("name", LOGS)
def test_a_log_that_has_lost_a_finding_has_another_digest(name):
    log = list(LOGS[name])
    shorter = [log[:at] + log[at + 1 :] for at, event in enumerate(log) if isinstance(event, events.Observation)]
    assert all(digest(each) != digest(log) for each in [[], *shorter] if judge(each) != judge(log))


def test_a_step_counts_only_if_it_has_sites():
    assert digest([STEP]) == digest([])
    assert digest([replace(STEP, sites=((SITE, 1),))]) != digest([])


def test_a_misread_that_spoils_no_token_counts():
    assert digest([events.KVMisread(0, "a", "worker", 1, events.Misread(0, "stale", None, 0, 1))]) != digest([])
