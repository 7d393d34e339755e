"""This module makes the table of what each instance's memory holds."""

from collections.abc import Mapping

from ascendsim.report.report import Capacity

HEADER = ("Instance", "Weights (GiB)", "KV memory (GiB)", "KV tokens", "Full context", "Requests at full context")
TITLE = "Memory of one device, and KV tokens of one data-parallel rank (estimated)"


def rows(capacity: Mapping[str, Capacity]) -> list[tuple[str, ...]]:
    return [
        (
            name,
            f"{each.weights_bytes / 2**30:.2f}",
            f"{each.kv_bytes / 2**30:.2f}",
            f"{each.kv_tokens:,}",
            f"{each.max_model_len:,}",
            f"{each.concurrency:.2f}",
        )
        for name, each in capacity.items()
    ]
