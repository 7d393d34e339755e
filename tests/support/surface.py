"""Lists the fields of each JSON report."""

import dataclasses
import typing

import ascendsim
from ascendsim.findings import Details
from ascendsim.report.bisection import BisectReport
from ascendsim.report.bubble import BubbleReport
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.report.comparison import ComparedReport
from ascendsim.report.fuzz import FuzzReport
from ascendsim.report.gate import GateReport
from ascendsim.report.idle import IdleReport
from ascendsim.report.matrix import MatrixReport, SharedFinding
from ascendsim_backend.doctor import Diagnosis


def _fields(kind):
    if dataclasses.is_dataclass(kind) and kind is not Details:
        return {name: _fields(hint) for name, hint in typing.get_type_hints(kind).items()}
    return {name: inner for argument in typing.get_args(kind) for name, inner in _fields(argument).items()}


def _dotted(fields, prefix=""):
    return [path for name, inner in fields.items() for path in (prefix + name, *_dotted(inner, f"{prefix}{name}."))]


def report_fields():
    kinds = {
        "run": ascendsim.Report,
        "run --compare": ComparedReport,
        "check": CheckReport,
        "check finding": ScriptFinding,
        "matrix": MatrixReport,
        "matrix finding": SharedFinding,
        "fuzz": FuzzReport,
        "gate": GateReport,
        "bisect": BisectReport,
        "bubble": BubbleReport,
        "bubble --profile": IdleReport,
        "doctor check": Diagnosis,
    }
    return {name: dict.fromkeys(_dotted(_fields(kind)), True) for name, kind in kinds.items()}
