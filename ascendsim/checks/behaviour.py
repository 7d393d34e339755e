"""The check `behaviour` holds when two targets give the model the same inputs and the same forward context."""

from collections import defaultdict
from collections.abc import Iterator

from ascendsim import events
from ascendsim.findings import Details, Finding


class BatchesDiffer(Details, check="behaviour", code="batches-differ"):
    base: str  # This is the target to compare with.
    order: str
    step: int

    def describe(self) -> str:
        return (
            f"from step {self.step} on, the scheduler makes other batches than on {self.base}, "
            f"so these steps are not compared ({self.order})"
        )


class InputsDiffer(Details, check="behaviour", code="inputs-differ", cause=("name",)):
    base: str
    order: str
    step: int
    name: str

    def describe(self) -> str:
        return f"step {self.step} gives the model other {self.name} than {self.base} does ({self.order})"


class ContextDiffers(Details, check="behaviour", code="context-differs", cause=("name",)):
    base: str
    order: str
    steps: str
    name: str
    values: tuple[str, ...]
    base_values: tuple[str, ...]

    def describe(self) -> str:
        here, there = " or ".join(self.values), " or ".join(self.base_values)
        ours = f"in {self.steps}, the forward context's {self.name} is {here}"
        return f"{ours}, and on {self.base} it is {there} ({self.order})"


class OnlyBasePasses(Details, check="behaviour", code="only-base-passes", cause=("where",)):
    base: str
    order: str
    where: str | None
    first_error: Details

    def describe(self) -> str:
        return f"{self.base} passes, and this target does not ({self.order}): {self.first_error.describe()}"


class ModelCalls:
    """This class records the model calls of one run.

    How often an engine polls or warms up is no behaviour, so such steps count once for each value.
    """

    def __init__(self) -> None:
        self.ordinary: dict[tuple[str, str], list[events.ModelCalled]] = defaultdict(list)
        self.others: dict[tuple[str, str, str], dict[tuple[str, str], events.ModelCalled]] = defaultdict(dict)

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled):
            rank = "".join(filter(str.isdecimal, event.process)).lstrip("0")  # processes' names differ by release
            if event.step == "ordinary":
                self.ordinary[event.instance, rank].append(event)
            for field in event.fields if event.step != "ordinary" else ():
                self.others[event.instance, rank, event.step].setdefault(field, event)


def differences(ours: ModelCalls, theirs: ModelCalls, base: str, order: str) -> Iterator[Finding]:
    """Compare two runs of one order of steps. `base` is the name of the target that made `theirs`."""

    def context(call: events.ModelCalled, steps: str, name: str, here: list[str], there: list[str]) -> Finding:
        is_enum = any(value.startswith("<") for value in (*here, *there))  # An optimisation may choose another mode.
        details = ContextDiffers(base, order, steps, name, tuple(here), tuple(there))
        return Finding.at(call.time_ns, call.instance, details, call.where, severity="warning" if is_enum else "error")

    for worker, calls in ours.ordinary.items():
        for index, (mine, other) in enumerate(zip(calls, theirs.ordinary.get(worker, ()), strict=False)):
            if len(mine.input_ids) != len(other.input_ids):
                yield Finding.at(mine.time_ns, mine.instance, BatchesDiffer(base, order, index), severity="warning")
                break
            if names := [name for name in ("input_ids", "positions") if getattr(mine, name) != getattr(other, name)]:
                yield Finding.at(mine.time_ns, mine.instance, InputsDiffer(base, order, index, names[0]), mine.where)
                break  # All later steps follow from this one.
            expected = dict(other.fields)
            for name, value in mine.fields:
                if expected.get(name, value) != value:
                    yield context(mine, f"step {index}", name, [value], [expected[name]])
    for key, seen in ours.others.items():
        for name in dict.fromkeys(name for name, _ in seen):
            here, there = (
                sorted(value for field, value in each if field == name) for each in (seen, theirs.others.get(key, {}))
            )
            if there and here != there:
                call = seen[name, next((value for value in here if value not in there), here[0])]
                yield context(call, f"{key[2]} steps", name, here, there)
