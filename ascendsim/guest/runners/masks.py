"""This module reads the bitmasks that the scheduler sends for the requests that follow a grammar."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model.choices import Mask, Place

Masks = dict[str, Any]  # Each request has a packed mask for each of its rows of logits.


def drafts_in(scheduled: Any) -> Any:
    """Return the drafts of a `SchedulerOutput`. They say how many masks each request will get."""
    if probe(scheduled, "grammar_bitmask") is not None:
        unsupported("structured output, on a release that masks its logits in `execute_model`")
    return scheduled.scheduled_spec_decode_tokens


def masks_in(output: Any, drafts: Mapping[str, Sequence[int]]) -> Masks:
    """Return the masks of a `GrammarOutput`. A request has a mask for each draft, or all have equally many."""
    if output is None or not output.structured_output_request_ids:
        return {}
    names, masks = output.structured_output_request_ids, output.grammar_bitmask
    counts = [1 + len(drafts.get(name, ())) for name in names]
    cuts = np.cumsum(counts)[:-1] if sum(counts) == len(masks) else len(names)
    return dict(zip(names, np.split(masks.copy(), cuts), strict=True))


def mask_of(place: Place, masks: Masks) -> Mask | None:
    """Return the scheduler's mask for a place. The row's first sample comes before its drafts."""
    own, index = masks.get(place.row.name, ()), place.position - (place.row.length - place.row.drafts - 1)
    if not 0 <= index < len(own):
        return None
    return np.unpackbits(own[index].view(np.uint8), bitorder="little").astype(bool)
