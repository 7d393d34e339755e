"""Lists what users can depend on: commands and flags, Python names, scenario keys and report fields."""

import dataclasses
import inspect
import typing

import typer.main

import ascendsim
from ascendsim import interfaces, mocks
from ascendsim.cli import app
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


def flags(command=None, path="ascendsim"):
    command = command or typer.main.get_command(app)
    found = {}
    for position, each in enumerate(command.params):
        kind = "switch" if getattr(each, "is_flag", False) else "many" if each.multiple or each.nargs < 0 else "one"
        names = [*each.opts, *each.secondary_opts] if each.param_type_name == "option" else [f"argument {position}"]
        found |= dict.fromkeys(names, f"{kind}, {'required' if each.required else f'default {each.default}'}")
    commands = {path: found}
    for name, inner in getattr(command, "commands", {}).items():
        commands |= flags(inner, f"{path} {name}")
    return commands


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        each.name: ["keyword" if each.kind is each.KEYWORD_ONLY else position, each.default is not each.empty]
        for position, each in enumerate(parameters)
    }


def python_api():
    found = {name: _parameters(getattr(ascendsim, name)) for name in ("load", "run", "AscendsimError")}
    for module in (interfaces, mocks):
        for name, kind in vars(module).items():
            if inspect.isclass(kind) and kind.__module__ == module.__name__:
                members = {key: value for key, value in vars(kind).items() if not key.startswith("_")}
                found[f"{module.__name__}.{name}"] = {
                    **{
                        key: _parameters(value) if inspect.isfunction(value) else "value"
                        for key, value in members.items()
                    },
                    **({"__init__": _parameters(kind)} if dataclasses.is_dataclass(kind) else {}),
                }
    return found


def scenario_keys():
    schema = ascendsim.Scenario.model_json_schema()
    sections = {"Scenario": schema, **schema["$defs"]}
    return sorted({key for section in sections.values() for key in section["properties"]})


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
