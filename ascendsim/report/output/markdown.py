"""This module writes a report as text for an upstream issue or pull request."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version

from ascendsim.findings import by_cause
from ascendsim.report.fuzz import FuzzReport
from ascendsim.report.output import findings
from ascendsim.report.output.terminal import plain
from ascendsim.report.report import Report

SCENARIO_FILE = "scenario.yaml"
_SIMULATED = "This ran in a simulation on a CPU, and not on an NPU. Kernels' arithmetic did not run, and times are {}."


def escaped(text: str) -> str:
    """Return text for an HTML element, in which Markdown has no effect."""
    return html.escape(plain(text)).replace("\n", " ").replace("@", "@&#8203;")  # A name is no mention.


def paragraph(text: str) -> str:
    return f"<p>{escaped(text)}</p>"


def fenced(lines: Iterable[str], language: str = "text") -> str:
    """Return a block of code, whose fence is longer than any that its text holds."""
    text = plain("\n".join(lines).rstrip())
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", text)])))
    return f"{fence}{language}\n{text}\n{fence}"


def reproduction(scenario: str, command: str) -> Iterator[str]:
    yield f"To see it, save this as `{SCENARIO_FILE}`:"
    yield fenced([scenario], "yaml")
    yield fenced([command], "sh")


def markdown(report: Report, scenarios: Mapping[str, str]) -> str:
    """Return the text. `scenarios` has the command for each scenario's text: one, or one for each cause of `fuzz`."""
    parts = [f"### ascendsim: {report.verdict}", paragraph(f"{report.scenario}{report.qualifier}"), versions(report)]
    examples = iter(scenarios.items())
    is_fuzz = isinstance(report, FuzzReport)
    for cause, effects in [(each, []) for each in report.findings] if is_fuzz else by_cause(report.findings):
        parts.append(fenced(text for text, _ in findings.lines_of(cause, effects)))
        if is_fuzz and (example := next(examples, None)):
            parts += reproduction(*example)
    for example in examples:
        parts += reproduction(*example)
    return "\n\n".join([*parts, *not_judged(report)]) + "\n"


def versions(report: Report) -> str:
    targets = f"vllm-ascend {report.target}, vLLM {report.vllm or 'not run'}, ascendsim {version('ascendsim')}"
    return paragraph(f"{targets}, {report.backend} backend, {report.runner} runner")


def not_judged(report: Report) -> Iterator[str]:
    items = [_SIMULATED.format(report.timing)] if report.backend == "sim" else []
    items += [gap.statement.partition("\n")[0] for gap in report.unsupported]
    items += [*(f"Not checked: {each}" for each in report.unchecked), *report.notes]
    listed = "".join(f"<li>{escaped(each)}</li>" for each in items)
    yield from ["#### What was not judged", f"<ul>{listed}</ul>"] if items else ()
