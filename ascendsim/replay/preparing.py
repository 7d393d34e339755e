"""This module finds all that a run needs: the target, the model, the device, the mocks and the traffic."""

from dataclasses import replace
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.findings import Gap
from ascendsim.launch.capacity import check_capacity
from ascendsim.launch.defaults import with_defaults
from ascendsim.launch.frontend import with_real_frontend
from ascendsim.launch.setup import Setup
from ascendsim.launch.user_mocks import find_mocks
from ascendsim.replay.options import Options
from ascendsim.report.readers.metrics import Metrics
from ascendsim.report.readers.tally import Tally
from ascendsim.report.report import Report
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.filling import count_conversations
from ascendsim.scenario.models import find_model
from ascendsim.scenario.roles import connectors_of, with_switches_of
from ascendsim.scenario.scale import cut_down
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.scenario.set_aside import ALL_PARTS, set_aside
from ascendsim.scenario.workload import Traffic, plan_traffic
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import INSTALLED, Target, resolve
from ascendsim.targets.tree import parse_version


def prepare(scenario: Scenario, options: Options) -> tuple[Setup, Traffic]:
    target, model, device = (
        find_target(scenario, options),
        find_model(scenario),
        options.device or find_device(scenario),
    )
    traffic = plan_traffic(scenario, model.text_tokens, simulated=options.backend == "sim")
    watch = replace(options.watch, sites=options.watch.sites or scenario.budget is not None)
    reporting = options.progress, options.log, options.timeout_s
    scenario = with_switches_of(scenario, Path(target.ascend.folder))
    scenario, supplied = with_defaults(scenario, model, device, options.backend)
    scenario, aside = set_aside(scenario, ALL_PARTS if options.backend == "sim" else ())
    uncut = scenario
    scenario, cut, notes = cut_down(scenario) if options.backend == "sim" else (scenario, None, [])
    if real := scenario.stands_in_for:
        notes.insert(0, f"{scenario.model} is only similar in name to {real}, whose config may differ.")
    notes = [*target.notes, *model.guesses, *supplied, *aside.notes(), *notes]
    setup = Setup(scenario, target, model, device, find_mocks(scenario), *reporting, watch, traffic.sample)
    # The driver adds a request when the cluster is at rest.
    most_requests = max(traffic.count, count_conversations(scenario)) + 1
    setup = replace(setup, most_requests=most_requests, cut=cut, uncut=uncut, notes=tuple(notes), set_aside=aside.flags)
    setup = with_real_frontend(setup) if scenario.has_real_frontend else setup
    return replace(setup, backend=options.backend, host_network=options.host_network, logs=options.logs), traffic


def blank_report(scenario: Scenario, options: Options) -> Report:
    """Return a report with what is known without a run. Raise for input that cannot be used."""
    for check in (find_device, find_mocks, find_model, check_capacity):
        check(scenario)
    plan_traffic(scenario, range(1))
    name = INSTALLED if options.backend == "npu" else options.target or _own_target(scenario)
    return Report(
        verdict="unsupported",
        scenario=next(iter(source_of(scenario).arguments), "scenario"),
        target=str(parse_version(name) or name),
        vllm=None,
        backend=options.backend,
        runner=scenario.runner,
        seed=scenario.seed,
        digest=Tally().digest,
        unsupported=_known_gaps(scenario, options),
        metrics=Metrics().result(),
    )


def find_target(scenario: Scenario, options: Options) -> Target:
    if options.backend == "npu":
        return _installed(options)
    name = options.target or _own_target(scenario)
    try:
        return resolve(name, options.vllm, Cache(progress=options.progress))
    except AscendsimError as error:
        if not options.target and scenario.target and error.where in ("", name):
            raise source_of(scenario).error(("target",), f"{name}: {error.problem}", error.remedy) from error
        raise


def _installed(options: Options) -> Target:
    """Return the installed target. Only that one was built for this machine's CANN, whichever the scenario names."""
    try:
        target = resolve(INSTALLED, None, Cache(), runtime=False)
    except AscendsimError as error:
        remedy = (
            "Install ascendsim beside vllm-ascend, on a machine with an NPU. `ascendsim doctor` says what is missing."
        )
        raise AscendsimError(f"the npu backend cannot run here: {error.problem}", remedy) from None
    named, version = options.target or INSTALLED, target.ascend.version()
    same = named == INSTALLED or parse_version(named) == version or Path(named).resolve() == target.ascend.root
    if options.vllm or not same:
        remedy = "Install the other one, or leave --target and --vllm out."
        raise AscendsimError(f"the npu backend runs what is installed, which is vllm-ascend {version}", remedy)
    return target


def _own_target(scenario: Scenario) -> str:
    name = scenario.target or DEFAULT_TARGET
    return name if name == INSTALLED or parse_version(name) else str(source_of(scenario).path("target", name))


def _known_gaps(scenario: Scenario, options: Options) -> list[Gap]:
    asked = {
        "a `budget` with the light runner. Use --runner real": scenario.budget and scenario.runner == "light",
        "log-probabilities through a real frontend": scenario.has_real_frontend
        and scenario.workload.sampling.logprobs is not None,
        "a `proxy_script` on a real backend": scenario.proxy_script and options.backend != "sim",
        "this model's way of marking an image in a prompt": scenario.has_real_frontend
        and scenario.workload.images
        and not find_model(scenario).image_marks,
    }
    if options.backend != "sim":
        from ascendsim_backend.limits import lacking

        asked |= dict.fromkeys(lacking(scenario, options.backend), True)
    for instance in scenario.instances.values():
        for connector in connectors_of(instance.args, scenario):
            if connector.recipe and connector.recipe.unsupported and options.backend != "npu":
                asked[f"{connector.recipe.unsupported} ({connector.name})"] = True
    return [Gap(what) for what, wanted in asked.items() if wanted]
