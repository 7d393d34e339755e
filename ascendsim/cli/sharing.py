"""Users paste what `--markdown` writes into public pages. So this module takes a scenario's secrets out of it."""

import shlex
from collections.abc import Sequence

from ascendsim.preflight.reading import spotting
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.secrecy.redactor import Redactor
from ascendsim.report.output.markdown import SCENARIO_FILE, markdown
from ascendsim.report.report import Report
from ascendsim.scenario.saving import scenario_text
from ascendsim.scenario.schema import Scenario, Workload


def redactor_for(scenarios: Sequence[str]) -> Redactor:
    """Return a redactor that knows the secrets in the texts of these scenarios."""
    redactor = Redactor(Reading({}))
    for text in scenarios:
        for start, end in spotting.secrets_in(text):
            redactor.learn(text[start:end])
    return redactor


def smallest_text(scenario: Scenario, report: Report) -> str:
    """Return a scenario's text. If it does not start, its requests and its faults do not matter."""
    errors = [each for each in report.findings if each.severity == "error"]
    if (
        errors
        and errors[0].check == "start"
        and not any(each.kind in ("native-error", "kill") for each in scenario.faults)
    ):
        scenario = scenario.model_copy(update={"workload": Workload(), "faults": []})
    return scenario_text(scenario)


def shared(report: Report, scenarios: Sequence[str], options: Sequence[str]) -> str:
    """Return the report as Markdown, with the text of each scenario. `options` are those that `run` needs for them."""
    redactor, command = redactor_for(scenarios), shlex.join(["ascendsim", "run", SCENARIO_FILE, *options])
    return markdown(redactor.report(report), {redactor.value(text): command for text in scenarios})
