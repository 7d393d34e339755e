"""`behaviour`: two targets hand the model the same inputs, and the same values in the context fields that both have."""

from collections import defaultdict
from collections.abc import Iterator

from ascendsim import events
from ascendsim.report.report import Finding


class ModelCalls:
    """Of one run. How often an engine polls or warms up is no behaviour, so such steps count once for each value."""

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


def differences(ours: ModelCalls, theirs: ModelCalls, other: str) -> Iterator[tuple[str, Finding]]:
    """Each with the name of what differs."""

    def finding(call: events.ModelCalled, what: str, text: str, *values: str) -> tuple[str, Finding]:
        is_mode = any(value.startswith("<") for value in values)  # an enum: an optimisation may well choose another
        return what, Finding.at(
            call.time_ns, "behaviour", call.instance, text, call.where, severity="warning" if is_mode else "error"
        )

    for worker, calls in ours.ordinary.items():
        for index, (mine, base) in enumerate(zip(calls, theirs.ordinary.get(worker, ()), strict=False)):
            if len(mine.input_ids) != len(base.input_ids):
                text = (
                    f"from step {index} on, the scheduler makes other batches than {other}'s, so they are not compared"
                )
                yield "batches", Finding.at(mine.time_ns, "behaviour", mine.instance, text, severity="warning")
                break
            if what := next(
                (name for name in ("input_ids", "positions") if getattr(mine, name) != getattr(base, name)), None
            ):
                yield finding(mine, what, f"step {index} gives the model other {what} than {other} does")
                break  # all later steps follow from it
            expected = dict(base.fields)
            for name, value in mine.fields:
                if expected.get(name, value) != value:
                    text = _contrast(f"step {index}", name, [value], other, [expected[name]])
                    yield finding(mine, name, text, value, expected[name])
    for key, seen in ours.others.items():
        for name in dict.fromkeys(name for name, _ in seen):
            here, there = (
                sorted(value for field, value in each if field == name) for each in (seen, theirs.others.get(key, {}))
            )
            if there and here != there:
                text = _contrast(f"{key[2]} steps", name, here, other, there)
                yield finding(
                    seen[name, next((value for value in here if value not in there), here[0])],
                    name,
                    text,
                    *here,
                    *there,
                )


def _contrast(when: str, name: str, here: list[str], other: str, there: list[str]) -> str:
    return f"in {when}, the forward context's {name} is {' or '.join(here)}, and on {other} it is {' or '.join(there)}"
