"""Short ways to say what a report should hold. A failed assertion shows the whole of it."""

import pytest


def on(release, *values, slow=False):
    """A parameter set that runs on that release."""
    marks = [pytest.mark.target(release)]
    if slow:
        marks.append(pytest.mark.releases)
    return pytest.param(*values or [None], marks=marks, id="-".join(map(str, (release, *values))))


def errors(report):
    assert not report.unsupported, report.unsupported
    return sorted(finding.check for finding in report.findings if finding.severity == "error")


def finding(report, check):
    found = [each for each in report.findings if each.check == check]
    assert len(found) == 1, (report.findings, report.unsupported)
    return found[0]


def assert_passes(report, completed=None):
    assert report.verdict == "pass", (report.findings, report.unsupported)
    assert report.metrics["completed"] > 0
    assert report.metrics["completed"] == completed if completed else report.metrics["failed"] == 0


def edit(file, old, new, occurrence=0):
    parts = file.read_text().split(old)
    assert len(parts) > occurrence + 1, f"{file} has changed"
    file.write_text(old.join(parts[: occurrence + 1]) + new + old.join(parts[occurrence + 1 :]))
