"""The check `behaviour` holds when two targets give the model the same inputs and the same forward context."""

from collections import defaultdict
from collections.abc import Iterator

from ascendsim import events
from ascendsim.findings import Details, Finding


class BatchesDiffer(Details, check="behaviour", code="batches-differ"):
    """The two targets schedule batches of different sizes, so their later steps cannot be compared."""

    base: str  # This is the target to compare with.
    order: str
    step: int

    def describe(self) -> str:
        return (
            f"from step {self.step} on, the scheduler makes other batches than on {self.base}, "
            f"so these steps are not compared ({self.order})"
        )


class InputsDiffer(Details, check="behaviour", code="inputs-differ", cause=("name",)):
    """In one step, the two targets give the model different token ids or positions."""

    base: str
    order: str
    step: int
    name: str

    def describe(self) -> str:
        return f"step {self.step} gives the model other {self.name} than {self.base} does ({self.order})"


class ContextDiffers(Details, check="behaviour", code="context-differs", cause=("name",)):
    """A field of the forward context has different values on the two targets."""

    base: str
    order: str
    steps: str
    name: str
    values: tuple[str, ...]
    base_values: tuple[str, ...]

    def describe(self) -> str:
        here = " or ".join(self.values)
        there = " or ".join(self.base_values)
        ours = f"in {self.steps}, the forward context's {self.name} is {here}"
        return f"{ours}, and on {self.base} it is {there} ({self.order})"


class OnlyBasePasses(Details, check="behaviour", code="only-base-passes", cause=("where",)):
    """The base passes the scenario, and the target under test does not."""

    base: str
    order: str
    where: str | None
    first_error: Details

    def describe(self) -> str:
        return f"{self.base} passes, and this target does not ({self.order}): {self.first_error.describe()}"


class ModelCalls:
    """This class records the model calls of one run.

    It keeps every ordinary step. The number of dummy and connector-only steps depends on polling and warm-up. So for
    those, it keeps only the first call that has each value of each field.
    """

    def __init__(self) -> None:
        self.ordinary: dict[tuple[str, str], list[events.ModelCalled]] = defaultdict(list)
        self.others: dict[tuple[str, str, str], dict[tuple[str, str], events.ModelCalled]] = defaultdict(dict)

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled):
            rank = "".join(filter(str.isdecimal, event.process)).lstrip("0")  # processes' names differ by release
            if event.step == "ordinary":
                self.ordinary[event.instance, rank].append(event)
            else:
                for field in event.fields:
                    self.others[event.instance, rank, event.step].setdefault(field, event)


def differences(ours: ModelCalls, theirs: ModelCalls, base: str, order: str) -> Iterator[Finding]:
    """Compare two runs of one order of steps. `base` is the name of the target that made `theirs`."""
    for worker, calls in ours.ordinary.items():
        yield from _ordinary_differences(calls, theirs.ordinary.get(worker, []), base, order)
    for (instance, rank, step), seen in ours.others.items():
        seen_on_base = theirs.others.get((instance, rank, step), {})
        for name in dict.fromkeys(name for name, _ in seen):
            here = sorted(value for field, value in seen if field == name)
            there = sorted(value for field, value in seen_on_base if field == name)
            if there and here != there:
                new_value = next((value for value in here if value not in there), here[0])
                details = ContextDiffers(base, order, f"{step} steps", name, tuple(here), tuple(there))
                yield _context_finding(seen[name, new_value], details)


def _ordinary_differences(
    calls: list[events.ModelCalled], base_calls: list[events.ModelCalled], base: str, order: str
) -> Iterator[Finding]:
    """Compare the ordinary steps of one worker, up to the first step whose inputs differ."""
    for index, (mine, other) in enumerate(zip(calls, base_calls, strict=False)):
        if len(mine.input_ids) != len(other.input_ids):
            yield Finding.at(mine.time_ns, mine.instance, BatchesDiffer(base, order, index), severity="warning")
            return
        for name in ("input_ids", "positions"):
            if getattr(mine, name) != getattr(other, name):
                yield Finding.at(mine.time_ns, mine.instance, InputsDiffer(base, order, index, name), mine.where)
                return  # All later steps follow from this one.
        expected = dict(other.fields)
        for name, value in mine.fields:
            if name in expected and expected[name] != value:
                details = ContextDiffers(base, order, f"step {index}", name, (value,), (expected[name],))
                yield _context_finding(mine, details)


def _context_finding(call: events.ModelCalled, details: ContextDiffers) -> Finding:
    """Return the finding. For an enum it is only a warning, because an optimisation may choose another mode."""
    is_enum = any(value.startswith("<") for value in details.values + details.base_values)
    return Finding.at(call.time_ns, call.instance, details, call.where, severity="warning" if is_enum else "error")
