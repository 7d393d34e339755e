"""This module lists where a real run and its simulation differ."""

import re
from dataclasses import replace

from ascendsim.report.comparison import ComparedReport, Comparison, Difference
from ascendsim.report.report import Report, SocketRow

_ONLY_SIMULATED = ("growth", "transport")  # A real backend does not look for these.
_FIRST_EPHEMERAL_PORT = 49152


def compared(real: Report, sim: Report) -> ComparedReport:
    differences = []
    if real.verdict != sim.verdict:
        differences.append(Difference("verdict", f"{real.verdict} on {real.backend}, and {sim.verdict} on sim"))
    for one, other in ((real, sim), (sim, real)):
        for kind, describe in (("finding", _findings), ("socket", _sockets)):
            theirs = describe(other)
            only = sorted({text for key, text in describe(one).items() if key not in theirs})
            differences += [Difference(kind, f"only on {one.backend}: {text}") for text in only]
    replay = real.replay and f"{real.replay} --compare sim"
    comparison = Comparison(not differences, differences, sim)
    return replace(ComparedReport(**vars(real), comparison=comparison), replay=replay)


def _findings(report: Report) -> dict[object, str]:
    """Return a line for each finding that both kinds of backend look for, by its identity."""
    lines: dict[object, str] = {}
    for finding in report.findings:
        if finding.check not in _ONLY_SIMULATED:
            place = f" at {finding.where}" if finding.where else ""
            lines[finding.identity("file")] = f"{finding.check} on {finding.instance}{place}"
    return lines


def _sockets(report: Report) -> dict[object, str]:
    lines: dict[object, str] = {}
    for row in report.sockets:
        use = "used" if row.messages else "unused"
        line = f"{row.instance} {row.process} {row.type} {row.mode} {_address(row)}, {use}"
        lines[line] = line
    return lines


def _address(row: SocketRow) -> str:
    """Return a socket's address, without the parts that change from run to run."""
    if not row.address.startswith("tcp://"):
        return re.sub(r"[\da-f-]{16,}", "*", row.address)
    port = row.address.rpartition(":")[2]
    return "port *" if row.type == "HTTP" or int(port) >= _FIRST_EPHEMERAL_PORT else f"port {port}"
