"""This module lists what a scenario can ask for that a real backend cannot do on one machine."""

from ascendsim.scenario.faults import NativeError, Partition
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Scenario
from ascendsim_backend.messages import COUNTED

_OTHER_LISTENERS = ("uds", "ssl-certfile", "grpc")


def lacking(scenario: Scenario, backend: str) -> list[str]:
    instances, sampling = scenario.instances.values(), scenario.workload.sampling
    connectors = [each for instance in instances for each in connectors_of(instance.args, scenario)]
    asked = {
        "instances on several hosts": len({instance.host for instance in instances}) > 1,
        "instances in several containers": len({instance.container for instance in instances}) > 1,
        "`configure_only`": any(instance.configure_only for instance in instances),
        "the light runner": scenario.runner == "light",
        **{f"a `budget` of {kind}": limit is not None and kind not in COUNTED for kind, limit in scenario.budget or ()},
        "a temperature above 0": sampling.temperature,
        "`sampling.logprobs`": sampling.logprobs is not None,
        "`sampling.prompt_logprobs`": sampling.prompt_logprobs is not None,
        "a penalty": sampling.presence_penalty or sampling.frequency_penalty or sampling.repetition_penalty != 1,
        "MemCache": any(each.extra.get("backend") == "memcache" for each in connectors),
        "Ray": any(instance.args.get("distributed-executor-backend") == "ray" for instance in instances),
        **{f"the fault {fault.kind}": True for fault in scenario.faults if isinstance(fault, NativeError | Partition)},
        **{f"a {name} mock": path for name, path in scenario.mocks if name not in ("wrapper", "transport", "transfer")},
        **{f"--{flag}": any(instance.args.get(flag) for instance in instances) for flag in _OTHER_LISTENERS},
    }
    return [f"{what} on the {backend} backend" for what, wanted in asked.items() if wanted]
