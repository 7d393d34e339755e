"""This module finds all that a run needs: the target, the model, the device, the mocks and the traffic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.findings import Gap
from ascendsim.interfaces import DeviceProfile
from ascendsim.launch.capacity import check_capacity
from ascendsim.launch.defaults import with_defaults
from ascendsim.launch.frontend import with_real_frontend
from ascendsim.launch.setup import Setup
from ascendsim.launch.user_mocks import UserMocks, find_mocks
from ascendsim.replay.options import Options
from ascendsim.report.readers.metrics import Metrics
from ascendsim.report.readers.tally import Tally
from ascendsim.report.report import Report
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.filling import count_conversations
from ascendsim.scenario.models import Model, find_model
from ascendsim.scenario.roles import connectors_of, with_switches_of
from ascendsim.scenario.scale import cut_down, followed
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.scenario.set_aside import ALL_PARTS, SetAside, set_aside
from ascendsim.scenario.workload import Traffic, plan_traffic
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import INSTALLED, Target, resolve
from ascendsim.targets.tree import parse_version


@dataclass(frozen=True)
class Inputs:
    """These are the things that a scenario names, apart from its target. The mocks and the traffic serve one run."""

    device: DeviceProfile
    mocks: UserMocks
    model: Model
    traffic: Traffic


def find_inputs(scenario: Scenario, options: Options) -> Inputs:
    """Raise for input that cannot be used. This is quick, so it comes before a target is fetched."""
    device = options.device or find_device(scenario)
    mocks = find_mocks(scenario)
    for index, fault in enumerate(scenario.faults):
        if fault.kind in ("reload", "sleep") and (options.backend != "sim" or scenario.has_real_frontend):
            remedy = "Use `frontend: stand-in` on `sim`, or call the server from a program."
            raise source_of(scenario).error(("faults", index), f"this run cannot {fault.kind} an instance", remedy)
    if options.backend != "sim" and any(scenario.workload.adapters):
        raise source_of(scenario).error(("workload", "adapters"), "only `sim` has stand-ins for adapters", "Use it.")
    model = find_model(scenario)
    check_capacity(scenario, followers=options.followers)
    traffic = plan_traffic(scenario, model.text_tokens, simulated=options.backend == "sim")
    return Inputs(device, mocks, model, traffic)


def prepare(scenario: Scenario, options: Options, inputs: Inputs) -> Setup:
    """Find the target, and return all that a backend needs for the run."""
    target = find_target(scenario, options)
    uncut, aside, supplied = as_run(scenario, target, inputs, options.backend)
    scenario, cut = uncut, None
    notes = [*target.notes, *inputs.model.notes, *inputs.model.guesses, *supplied, *aside.notes()]
    if real := scenario.stands_in_for:
        notes.append(f"{scenario.model} is only similar in name to {real}, whose config may differ.")
    if options.backend == "sim":
        scenario, cut, about_the_cut = cut_down(uncut)
        notes += about_the_cut
    requests = max(inputs.traffic.count, count_conversations(scenario))
    setup = Setup(
        scenario=scenario,
        target=target,
        model=inputs.model,
        device=inputs.device,
        mocks=inputs.mocks,
        progress=options.progress,
        log=options.log,
        timeout_s=options.timeout_s,
        watch=replace(options.watch, sites=options.watch.sites or scenario.budget is not None),
        sample=inputs.traffic.sample,
        backend=options.backend,
        jobs=options.jobs,
        host_network=options.host_network,
        logs=options.logs,
        most_requests=requests + 1,  # The driver adds one when the cluster is at rest.
        cut=cut,
        followed=followed(scenario) if options.followers else {},
        uncut=uncut,
        notes=tuple(notes),
        set_aside=aside.flags,
    )
    return with_real_frontend(setup) if scenario.has_real_frontend else setup


def as_run(scenario: Scenario, target: Target, inputs: Inputs, backend: str) -> tuple[Scenario, SetAside, list[str]]:
    """Return the scenario as its servers get it, what was left out of it, and a note for each value that was added."""
    scenario = with_switches_of(scenario, Path(target.ascend.folder))
    scenario, supplied = with_defaults(scenario, inputs.model, inputs.device, backend)
    scenario, aside = set_aside(scenario, ALL_PARTS if backend == "sim" else ())
    return scenario, aside, supplied


def blank_report(scenario: Scenario, options: Options, inputs: Inputs | None = None) -> Report:
    """Return a report with what is known without a run. Raise for input that cannot be used."""
    model = (inputs or find_inputs(scenario, options)).model
    name = INSTALLED if options.backend == "npu" else options.target or _own_target(scenario)
    return Report(
        verdict="unsupported",
        scenario=next(iter(source_of(scenario).arguments), "scenario"),
        target=str(parse_version(name) or name),
        vllm=None,
        backend=options.backend,
        runner=scenario.runner,
        seed=scenario.seed,
        digest=Tally().digest(()),
        unsupported=[Gap(what) for what in dict.fromkeys(_known_gaps(scenario, model, options.backend))],
        metrics=Metrics().result(),
    )


def find_target(scenario: Scenario, options: Options) -> Target:
    """Return the target that the options name, or else the scenario's. Fetch it if the cache lacks it."""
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
    """Return the scenario's own target. A path counts from the scenario's folder."""
    name = scenario.target or DEFAULT_TARGET
    return name if name == INSTALLED or parse_version(name) else str(source_of(scenario).path("target", name))


def _known_gaps(scenario: Scenario, model: Model, backend: str) -> Iterator[str]:
    """Yield each thing that the scenario asks for, and that this backend cannot do."""
    if scenario.budget and scenario.runner == "light":
        yield "a `budget` with the light runner. Use --runner real"
    if scenario.has_real_frontend and scenario.workload.sampling.logprobs is not None:
        yield "log-probabilities through a real frontend"
    if scenario.proxy_script and backend != "sim":
        yield "a `proxy_script` on a real backend"
    if scenario.has_real_frontend and scenario.workload.has_images and not model.image_marks:
        yield "this model's way of marking an image in a prompt"
    if backend != "sim":
        from ascendsim_backend.limits import lacking

        yield from lacking(scenario, backend)
    if backend == "npu":
        return
    if model.config.get("is_encoder_decoder"):
        yield "a model with cross-attention, such as Whisper"
    for instance in scenario.instances.values():
        for connector in connectors_of(instance.args, scenario):
            if connector.recipe and connector.recipe.unsupported:
                yield f"{connector.recipe.unsupported} ({connector.name})"
