"""Users paste what `--markdown` writes into public pages. So this module takes a scenario's secrets out of it."""

import shlex
from collections.abc import Sequence

from ascendsim.preflight.reading import spotting
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.secrecy.redactor import Redactor
from ascendsim.report.output.markdown import SCENARIO_FILE, markdown
from ascendsim.report.report import Report


def redactor_for(scenarios: Sequence[str]) -> Redactor:
    """Return a redactor that knows the secrets in the texts of these scenarios."""
    redactor = Redactor(Reading({}))
    for text in scenarios:
        for start, end in spotting.secrets_in(text):
            redactor.learn(text[start:end])
    return redactor


def shared(report: Report, scenarios: Sequence[str], options: Sequence[str]) -> str:
    """Return the report as Markdown, with the text of each scenario. `options` are those that `run` needs for them."""
    redactor, command = redactor_for(scenarios), shlex.join(["ascendsim", "run", SCENARIO_FILE, *options])
    return markdown(redactor.report(report), {redactor.value(text): command for text in scenarios})
