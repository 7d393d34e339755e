"""A case is what one seed generates: a size of cluster, some requests and some faults."""

from dataclasses import dataclass
from typing import Any, Literal

from ascendsim.scenario.faults import AnyFault
from ascendsim.scenario.schema import Arrival, Instance, RunnerName, Sampling, Scenario, Workload

Size = Literal["as-given", "few-blocks", "one-at-a-time"]

LONGEST_TOKENS = 768  # of a request, with its output and its images
_SPARE_BLOCKS = 4
GREEDY = Sampling()


@dataclass(frozen=True)
class Case:
    """A case is one run of the fuzzer: the requests and the faults of one seed, and the size of its cluster."""

    seed: int
    runner: RunnerName
    size: Size
    arrivals: tuple[Arrival, ...]
    faults: tuple[AnyFault, ...] = ()
    sampling: Sampling = GREEDY
    turns: int = 1
    prompt: str = "text"  # This and `stream` matter only to a real frontend.
    stream: bool = True

    def scenario(self, base: Scenario, block_size: int) -> Scenario:
        """Return the user's scenario, with this case's workload, faults and size in place of its own."""
        given = {"images": base.workload.images, "sampling": self.sampling, "turns": self.turns}
        given |= {"prompt": self.prompt, "stream": self.stream}
        unusual = {key: value for key, value in given.items() if value != Workload.model_fields[key].default}
        workload = Workload.model_validate({"requests": len(self.arrivals), "arrivals": self.arrivals, **unusual})
        instances = {name: _sized(each, self.size, block_size) for name, each in base.instances.items()}
        own = {"seed": self.seed, "runner": self.runner, "workload": workload, "faults": list(self.faults)}
        return base.model_copy(
            update=own | {"instances": instances, "matrix": {}, "budget": None, "slo": None, "expect": {}}
        )


def _sized(instance: Instance, size: Size, block_size: int) -> Instance:
    """Resize an instance.

    A cache that holds little more than one request forces preemption, and eviction of prefixes.
    """
    blocks = -(-LONGEST_TOKENS // block_size) + _SPARE_BLOCKS
    changes: dict[Size, dict[str, Any]] = {
        "few-blocks": {"max-model-len": LONGEST_TOKENS, "num-gpu-blocks-override": blocks},
        "one-at-a-time": {"max-num-seqs": 1},
    }
    return instance.model_copy(update={"args": instance.args | changes[size]}) if size in changes else instance
