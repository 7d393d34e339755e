"""This module lays a finding out as lines of text, for a terminal and for Markdown."""

from collections.abc import Iterator, Sequence

from ascendsim.findings import Finding, Moment
from ascendsim.report.output.check import with_remedy

Line = tuple[str, str]  # This is a text and its style.

_CALLERS_SHOWN, _EFFECTS_SHOWN, _EXCERPTS_SHOWN, _SOURCE_WIDTH = 3, 3, 2, 60
_COLOURS = {"error": "red", "refused": "red", "warning": "yellow"}


def label_of(finding: Finding) -> str:
    return "refused" if finding.refusal else finding.severity


def subject_of(finding: Finding) -> str:
    return f" on {finding.instance}, at {finding.time_s:.3f} s" if finding.instance else ""


def teller_of(cause: Finding, effects: Sequence[Finding]) -> Finding | None:
    """Return the finding whose story is told for a cause. What only follows from a crash needs none."""
    told = (each for each in (cause, *effects) if each.story and not each.follows_from)
    return min(told, key=lambda each: each.check == "race", default=None)  # The story of a race's effect has more.


def summary_of(effect: Finding, cause: Finding) -> str:
    """Return one line for a finding that stands under its cause."""
    if (effect.check, cause.check) == ("race", "race"):
        return f"also at {effect.where}{subject_of(effect)}"
    word = "also" if effect.check == cause.check else "then"
    return f"{word} {effect.check}{subject_of(effect)}: {effect.message.splitlines()[0]}"


def lines_of(finding: Finding, effects: Sequence[Finding] = (), *, details: bool = False) -> Iterator[Line]:
    """Yield a cause, with what follows from it and its story."""
    yield f"{label_of(finding)}: {finding.check}{subject_of(finding)}", _COLOURS[label_of(finding)]
    yield from ((f"  {line}", "") for line in with_remedy(finding).splitlines())
    teller = teller_of(finding, effects)
    named = [where for where in finding.sources if where in finding.message and where != finding.where]
    is_brief = (finding.refusal or finding.severity == "warning") and not details
    for where in filter(None, [*named[: 0 if is_brief or teller else _EXCERPTS_SHOWN - 1], finding.where]):
        yield f"  at {_with_function(where, finding)}", "bold"
        yield from () if is_brief else _excerpt(finding, where, "  ")
    for frame in () if finding.refusal else reversed(finding.stack[-1 - _CALLERS_SHOWN : -1]):
        yield f"  from {_with_function(frame, finding)}", "dim"
    ordered = sorted(effects, key=lambda each: each.check == finding.check)
    summaries = list(dict.fromkeys(summary_of(each, finding) for each in ordered))
    shown = summaries if details or len(summaries) == _EFFECTS_SHOWN + 1 else summaries[:_EFFECTS_SHOWN]
    yield from ((f"  {each}", "") for each in shown)
    if len(shown) < len(summaries):
        yield f"  and {len(summaries) - len(shown)} more, which --details lists", "dim"
    if teller:
        yield "  How it came to this:", "bold"
        for moment in teller.story:
            yield from _moment(moment, teller, details=details)


def _with_function(where: str, finding: Finding) -> str:
    return f"{where} in {finding.functions[where]}" if where in finding.functions else where


def _moment(moment: Moment, teller: Finding, *, details: bool) -> Iterator[Line]:
    yield f"  {moment.time_s:9.4f} s  {actor_of(moment)}: {moment.what}", ""
    if not moment.where:
        return
    indent = " " * 15
    source = "" if details else _own_line(teller.sources.get(moment.where, ""))
    yield f"{indent}{place_of(moment)}{f': {source}' if source else ''}", "dim"
    if details:
        yield from _excerpt(teller, moment.where, indent)
        yield from ((f"{indent}from {caller}", "dim") for caller in moment.callers)
    elif callers := _of_a_connector(moment.callers):
        yield f"{indent}from {callers}", "dim"
    if queuers := _of_a_connector(moment.queued_by):
        yield f"{indent}queued by {queuers}", "dim"


def _of_a_connector(frames: Sequence[str]) -> str:
    return ", from ".join(each.rpartition("/")[2] for each in frames if "/distributed/" in each)


def actor_of(moment: Moment) -> str:
    return f"{moment.instance}, {moment.process}" if moment.process else moment.instance or "the cluster"


def place_of(moment: Moment) -> str:
    return f"{moment.where} in {moment.function}" if moment.function else str(moment.where)


def _excerpt(finding: Finding, where: str, indent: str) -> Iterator[Line]:
    for line in finding.sources.get(where, "").splitlines():
        yield f"{indent}{line}", "" if line.startswith(">") else "dim"


def _own_line(excerpt: str) -> str:
    own = next((line.partition("| ")[2].strip() for line in excerpt.splitlines() if line.startswith(">")), "")
    return own if len(own) <= _SOURCE_WIDTH else f"{own[: _SOURCE_WIDTH - 3]}..."
