"""This module reads a SchedulerOutput, for every backend."""

from typing import Any

from ascendsim.events import ImageEncoded, LegScheduled, StepRan
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.protocol.request_ids import request_number

_seen: set[str] = set()


def announce(scheduled: Any) -> None:
    instance, tokens = this_process().spec.instance, scheduled.total_num_scheduled_tokens
    _seen.difference_update(scheduled.finished_req_ids)
    for new in scheduled.scheduled_new_reqs:
        if new.req_id not in _seen and (number := request_number(new.req_id)) is not None:
            _seen.add(new.req_id)
            this_process().emit(LegScheduled, request=number, instance=instance, reused_tokens=new.num_computed_tokens)
    for name in scheduled.scheduled_encoder_inputs:
        if (number := request_number(name)) is not None:
            this_process().emit(ImageEncoded, request=number, instance=instance)
    if tokens:
        this_process().record(StepRan(this_process().now_ns(), instance, len(scheduled.num_scheduled_tokens), tokens))


def prefills(scheduled: Any) -> int:
    """Count the requests that are new, or that compute more than one token and their drafts."""
    new, drafts = {each.req_id for each in scheduled.scheduled_new_reqs}, scheduled.scheduled_spec_decode_tokens
    tokens = scheduled.num_scheduled_tokens.items()
    return sum(name in new or count > 1 + len(drafts.get(name, ())) for name, count in tokens)


def decode_tokens(scheduled: Any) -> int:
    """Return how many tokens the step would have if each of its requests only decoded, with its drafts."""
    return len(scheduled.num_scheduled_tokens) + sum(map(len, scheduled.scheduled_spec_decode_tokens.values()))


def only_decodes(scheduled: Any) -> bool:
    """Return whether this step only decodes, with the same requests as the last step."""
    one_each = 0 < scheduled.total_num_scheduled_tokens == decode_tokens(scheduled)
    return one_each and not (scheduled.scheduled_new_reqs or scheduled.finished_req_ids)
