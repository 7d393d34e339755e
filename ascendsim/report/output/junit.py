"""This module writes a report as JUnit XML, with one test case for a run or for each cell of a matrix."""

from xml.etree import ElementTree

from ascendsim.report.matrix import MatrixReport
from ascendsim.report.output.terminal import as_text, plain
from ascendsim.report.report import Report


def junit_xml(report: Report, *, strict: bool = False) -> str:
    """Return the XML. A test case fails exactly if it makes the command fail."""
    suite = ElementTree.Element("testsuite", name=plain(f"ascendsim on {report.target}"))

    def case(name: str, outcome: str | None, message: str, text: str) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=plain(report.scenario), name=plain(name))
        if outcome:
            ElementTree.SubElement(element, outcome, message=plain(message)).text = text
        else:
            ElementTree.SubElement(element, "system-out").text = text

    if isinstance(report, MatrixReport):
        worse = {regression.cell: regression.what for regression in reversed(report.regressions or ())}
        none_judged = all(each.verdict == "unsupported" for each in report.cells)
        for cell in report.cells:
            failed = cell.name in worse or (cell.verdict == "fail" and report.regressions is None)
            outcome = _outcome_of(cell, failed=failed, needs_a_verdict=strict or none_judged)
            case(cell.name, outcome, worse.pop(cell.name, summary(cell)), as_text(cell))
        for name, what in worse.items():
            case(name, "failure", what, "")
    else:
        outcome = {"pass": None, "unsupported": "error"}.get(report.verdict, "failure")
        case(report.scenario, outcome, summary(report), as_text(report))
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _outcome_of(cell: Report, *, failed: bool, needs_a_verdict: bool) -> str | None:
    """Return the name of the JUnit element for a cell's result. A cell that passes has none."""
    if failed:
        return "failure"
    if cell.has_crashed or (needs_a_verdict and cell.verdict == "unsupported"):
        return "error"
    if cell.verdict == "pass":
        return None
    return "skipped"


def summary(report: Report) -> str:
    """Return the verdict and its first reason, in one line."""
    reasons = [f"{each.check}: {each.message}" for each in report.findings if each.severity == "error"]
    reasons += [gap.statement for gap in report.unsupported]
    return f"{report.verdict}: {reasons[0].splitlines()[0]}" if reasons else report.verdict
