"""This module tries other settings and releases, for a failure with a connector and for a risk."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ascendsim.errors import TargetError
from ascendsim.findings import Finding, Raised
from ascendsim.preflight.advice import NO_REMEDY, ONLY_WHEN_FULL
from ascendsim.preflight.judging import judge
from ascendsim.preflight.planning.building import Plan
from ascendsim.preflight.risks import cause_of
from ascendsim.replay.options import Options
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.scenario.recipes import Option
from ascendsim.scenario.roles import Connector, connectors_of, roles_of
from ascendsim.scenario.schema import Instance, Scenario
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.catalog import TESTED
from ascendsim.targets.tree import parse_version

_MOST_SWITCHES = 4


def with_alternatives(report: CheckReport, plan: Plan, options: Options, servers: ServerPool) -> CheckReport:
    """Return the report with remedies that say which setting or release helps, or that none does."""
    if report.verdict == "pass":
        return _for_risks(report, plan, options, servers)
    return _for_a_crash(report, plan, options, servers)


def _for_risks(report: CheckReport, plan: Plan, options: Options, servers: ServerPool) -> CheckReport:
    """Try the other way of scheduling, because that decides when the host reuses its pinned buffers."""
    risks = [each for each in report.findings if isinstance(each, ScriptFinding) and cause_of(each)]
    if not risks:
        return report
    settings = [instance.args for instance in plan.scenario.instances.values()]
    is_off = any(args.get("no-async-scheduling") or args.get("async-scheduling") is False for args in settings)
    flag = "async-scheduling" if is_off else "no-async-scheduling"
    changed = plan.scenario.model_copy(deep=True)
    for instance in changed.instances.values():
        instance.args.pop("async-scheduling", None)
        instance.args.pop("no-async-scheduling", None)
        instance.args[flag] = True
    options.progress(f"Trying --{flag}")
    trial = judge(replace(plan, scenario=changed), replace(options, observers=()), servers)[0]
    remaining = set(map(cause_of, trial.findings))
    findings = list(report.findings)
    for risk in risks:
        is_avoided = trial.verdict == "pass" and cause_of(risk) not in remaining
        outcome = "that avoids it" if is_avoided else "that does not help"
        findings[findings.index(risk)] = replace(
            risk, remedy=f"{risk.remedy} We tried --{flag}, and {outcome}.", is_tried=True
        )
    return replace(report, findings=findings)


def _for_a_crash(report: CheckReport, plan: Plan, options: Options, servers: ServerPool) -> CheckReport:
    crash = next((each for each in report.findings if _is_crash_with_connector(each, plan.scenario)), None)
    if not isinstance(crash, ScriptFinding) or crash.is_explained:
        return report
    quiet = replace(options, observers=())

    def passes(what: str, scenario: Scenario, chosen: Options = quiet) -> bool:
        options.progress(f"Trying {what}")
        try:
            return judge(replace(plan, scenario=scenario), chosen, servers)[0].verdict == "pass"
        except TargetError:  # It cannot be fetched.
            return False

    switches = dict(itertools.islice(_switched(plan.scenario, str(crash.instance)), _MOST_SWITCHES))
    releases = {f"release {each}": each for each in _neighbours(report.target)}
    groups: list[tuple[list[str], Callable[[str], bool]]] = [
        (list(switches), lambda what: passes(what, switches[what])),
        (list(releases), lambda what: passes(what, plan.scenario, replace(quiet, target=releases[what], vllm=None))),
    ]
    passing = [found for names, test in groups if (found := next(filter(test, names), None))]
    if passing:
        cause = f"{NO_REMEDY} {ONLY_WHEN_FULL}" if crash.needs_full_cache else NO_REMEDY
        remedy = f"{cause} It passes with {', and with '.join(passing)}."
    elif switches or releases:
        remedy = f"{crash.remedy} These did not pass either: {'; '.join([*switches, *releases])}."
    else:
        return report
    return replace(
        report,
        findings=[
            replace(each, remedy=remedy, is_tried=bool(passing)) if each is crash else each for each in report.findings
        ],
    )


def _is_crash_with_connector(finding: Finding, scenario: Scenario) -> bool:
    instance = scenario.instances.get(finding.instance or "")
    is_crash = finding.check == "crash" and isinstance(finding.details, Raised) and finding.severity == "error"
    is_crash |= isinstance(finding, ScriptFinding) and finding.needs_full_cache
    return bool(is_crash and instance and connectors_of(instance.args, scenario))


def _neighbours(target: str) -> list[str]:
    """Return the next tested release, and the one before."""
    if not (version := parse_version(target)):
        return []
    later = [each for each in TESTED if (parse_version(each) or version) > version]
    earlier = [each for each in TESTED if (parse_version(each) or version) < version]
    return [*later[:1], *earlier[-1:]]


def _switched(scenario: Scenario, crashed: str) -> Iterator[tuple[str, Scenario]]:
    """Yield the scenario with one switch of the crashed instance's connectors in each other position."""
    for connector in connectors_of(scenario.instances[crashed].args, scenario):
        for positions in connector.recipe.switches.values() if connector.recipe else ():
            keys = {name for each in positions.values() for key in _plain_keys(each) for name in key.split("|")}
            for option in positions.values():
                if option.requires or not keys or (option.roles and connector.role not in option.roles):
                    continue
                changed = scenario.model_copy(update={"proxy": "auto"}, deep=True)
                words = dict.fromkeys(
                    word
                    for name, instance in changed.instances.items()
                    if name == crashed or not option.subject_only
                    for word in _switch(instance, name, changed, connector, option, keys)
                )
                if words:
                    yield " and ".join(words), changed


def _plain_keys(option: Option) -> dict[str, Any]:
    return {key: value for key, value in option.extra.items() if isinstance(value, bool)}


def _switch(
    instance: Instance, name: str, scenario: Scenario, subject: Connector, option: Option, keys: set[str]
) -> Iterator[str]:
    """Put an instance's switch into the option's position, and yield words for each change."""
    for connector in connectors_of(instance.args, scenario):
        if connector.name != subject.name or (option.roles and connector.role not in option.roles):
            continue
        wanted = {each: value for key, value in _plain_keys(option).items() for each in key.split("|")}
        extra = connector.config[f"{connector.kind}_connector_extra_config"] = connector.extra
        for key in sorted(keys):
            if bool(extra.get(key)) != wanted.get(key, False):
                extra[key] = wanted.get(key, False)
                yield f'"{key}": {json.dumps(extra[key])}'
        side = getattr(option, roles_of(scenario)[name].stage, option)
        for flag, value in (option.args | side.args).items():
            if wanted and value is True and not instance.args.get(flag):
                instance.args[flag] = True
                yield f"--{flag}"
