"""This module gives each line of the target its share of a step's bubble.

The device's idle time is known for each phase of the host. A line gets as much of it as it has of the host's time in
that phase.
"""

from collections import Counter, defaultdict

from ascendsim.checks.steady import Steady
from ascendsim.events import Site
from ascendsim.report.bubble import LineShare, SiteRow

_NOUNS = {"h2d_copies": "copy to the device", "d2h_copies": "copy to the host", "python_lines": ""}


def rows_of(group: Steady) -> list[SiteRow]:
    in_phase, host_ms, bubble_ms = (
        defaultdict[str, float](float),
        defaultdict[Site, float](float),
        defaultdict[Site, float](float),
    )
    for cost in group.first.costs:
        in_phase[cost.phase] += cost.host_ns
    for site, phase, host_ns in group.first.costs:
        host_ms[site] += host_ns / 1e6
        bubble_ms[site] += host_ns / 1e6 * min(1, group.idle_ns[phase] / group.steps / (in_phase[phase] or 1))
    return [
        SiteRow(site.kind, site.op, count, site.where, site.function, site.source, host_ms[site], bubble_ms[site])
        for site, count in group.first.sites
    ]


def lines_of(rows: list[SiteRow]) -> list[LineShare]:
    """Return each line's share, the largest first. Without a bubble, the host's time decides."""
    by_line = defaultdict(list)
    for row in rows:
        by_line[row.where, row.function, row.source].append(row)
    shares = [
        LineShare(*line, _work_of(own), sum(each.host_ms for each in own), sum(each.bubble_ms for each in own))
        for line, own in by_line.items()
    ]
    return sorted(shares, key=lambda each: (-each.bubble_ms, -each.host_ms, each.where))


def _work_of(rows: list[SiteRow]) -> str:
    dearest = max(rows, key=lambda row: row.host_ms)
    return f"{dearest.count} x {_NOUNS.get(dearest.kind) or dearest.op.replace('lines of', 'line of')}"


def changes(ours: Steady, theirs: Steady) -> list[SiteRow]:
    """Return the sites whose counts differ, with what that costs or gains.

    Sites are matched by function and text, so a line that only moved is no change.
    """
    totals: Counter[tuple[str, ...]] = Counter()
    sides: dict[tuple[tuple[str, ...], int], list[SiteRow]] = defaultdict(list)
    for sign, group in ((1, ours), (-1, theirs)):
        for row in rows_of(group):
            key = row.kind, row.op, row.function, row.source
            totals[key] += sign * row.count
            sides[key, sign].append(row)
    return [_change(count, sides[key, 1 if count > 0 else -1]) for key, count in totals.items() if count]


def _change(count: int, rows: list[SiteRow]) -> SiteRow:
    """Name all the equal lines, because nobody can tell which of them was added or removed."""
    first, share = rows[0], count / sum(each.count for each in rows)
    where = " or ".join([first.where, *(each.where.removeprefix(first.where.rpartition(":")[0]) for each in rows[1:])])
    host_ms, bubble_ms = share * sum(each.host_ms for each in rows), share * sum(each.bubble_ms for each in rows)
    return SiteRow(first.kind, first.op, count, where, first.function, first.source, host_ms, bubble_ms)
