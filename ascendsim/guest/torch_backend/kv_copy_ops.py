"""These aten ops only copy KV, so they are run on the cells. Any other op on KV is unsupported."""

from collections.abc import Callable
from typing import Any

import torch

from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import by_address, memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import accesses
from ascendsim.protocol.messages import Launched


def _along_outer(arguments: dict[str, Any]) -> bool:
    rank = arguments["self"].dim()
    return arguments["dim"] % rank < rank - 1


def _outer_indices(arguments: dict[str, Any]) -> bool:
    indexed = sum(
        index.dim() if index is not None and index.dtype == torch.bool else 1 for index in arguments["indices"]
    )
    return indexed < arguments["self"].dim() and not arguments.get("accumulate")


# For each op: which arguments are data, and whether a call leaves the last dimension whole.
_MOVES: dict[str, tuple[tuple[str, ...], Callable[[dict[str, Any]], bool]]] = {
    "index_select": (("self", "out"), _along_outer),
    "index_copy": (("self", "source"), _along_outer),
    "index_copy_": (("self", "source"), _along_outer),
    "gather": (("self", "out"), _along_outer),
    "scatter": (("self", "src"), _along_outer),
    "scatter_": (("self", "src"), _along_outer),
    "index": (("self",), _outer_indices),
    "_index_put_impl_": (("self", "values"), _outer_indices),
    "cat": (("tensors", "out"), lambda arguments: True),
}
_ERASERS = ("zero_", "fill_", "index_fill_")


def plan(op: Any, name: str, arguments: dict[str, Any], result: Any) -> Callable[[], None]:
    """Return the launch for an op with KV among its operands. `result` is the tensor that it writes or returns."""
    if name in _ERASERS and (name != "index_fill_" or _along_outer(arguments)):
        return _erasure(arguments)
    if name not in _MOVES or not _MOVES[name][1](arguments) or "reduce" in arguments or "value" in arguments:
        unsupported(f"the op aten.{name} on KV")
    if name == "_index_put_impl_" and len(arguments["indices"]) == 1 and not _may_be_kv(arguments["values"]):
        return _erasure({"self": arguments["self"], "dim": 0, "index": arguments["indices"][0]})
    data = _MOVES[name][0]
    written = "self" if name.endswith("_") else None
    if "out" in arguments:
        written = "out"
    if written and not memory.is_phantom(result):
        unsupported(f"the op aten.{name} from KV into a small tensor")
    if memory.is_phantom(result):
        memory.cells(result, writing=True)

    def operand(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [operand(key, item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        if key in data:
            return torch.from_numpy(memory.cells(value))
        index = torch.from_numpy(memory.values(value))
        return _per_granule(index, result, name) if name.startswith(("gather", "scatter")) else index

    def move() -> None:
        moved = op(**{key: operand(key, value) for key, value in arguments.items()})
        if not written:
            memory.store_cells(result, moved.numpy())

    return move


def declare(launched: Launched | None, name: str, arguments: dict[str, Any]) -> None:
    """Say which blocks of a KV cache the op touches, if it picks them by an index."""
    cache = arguments.get("self")
    if cache is None or not memory.is_cache(cache):
        return
    if "indices" in arguments:
        picked = [(dim, each) for dim, each in enumerate(arguments["indices"]) if each is not None]
    else:
        picked = [(arguments["dim"], arguments["index"])] if "index" in arguments else []
    if len(picked) == 1 and picked[0][1].dim() == 1 and picked[0][1].dtype != torch.bool:
        [(dim, index)] = picked
        rows, indices = cache.movedim(dim, 0), memory.values(index)
    elif name in ("zero_", "fill_"):
        rows, indices = cache, None
    else:
        return
    if launched:
        accesses.touch_rows(
            launched, rows, "write" if name.endswith("_") else "read", *([] if indices is None else [indices])
        )
    if name.endswith("_"):
        note_write(rows, indices, name.strip("_").removesuffix("_impl"))


def note_write(rows: torch.Tensor, indices: Any, op: str) -> None:
    if memory.is_cache(rows):
        stack = locations.stack()
        npu.queue.launch(lambda: by_address.note_write(rows, indices, f"a call of {op}_", stack))


def _may_be_kv(tensor: torch.Tensor) -> bool:
    return memory.is_phantom(tensor) or memory.looks_like_kv(tensor)


def _erasure(arguments: dict[str, Any]) -> Callable[[], None]:
    dim = arguments["dim"] % arguments["self"].dim() if "index" in arguments else -1
    [tensor] = _in_whole_granules(arguments["self"], kept=dim + 1)

    def erase() -> None:
        target = torch.from_numpy(memory.cells(tensor))
        if "index" in arguments:
            target[(*[slice(None)] * dim, memory.host(arguments["index"]))] = 0
        else:
            target.zero_()

    return erase


def _per_granule(index: torch.Tensor, like: torch.Tensor, name: str) -> torch.Tensor:
    """Turn an index for each element into an index for each granule. The indices within one granule must agree."""
    elements = memory.granule_bytes() // like.element_size()
    if index.shape[-1] % elements == 0:
        granules = index.unflatten(-1, (-1, elements))
        if (granules == granules[..., :1]).all():
            return granules[..., 0]
    unsupported(f"the op aten.{name} on pieces of KV of under {memory.granule_bytes()} bytes")


def _in_whole_granules(*tensors: torch.Tensor, kept: int = 0) -> tuple[torch.Tensor, ...]:
    """Join the last dimensions until a row has whole granules. A page of scales, for example, has short rows."""
    while tensors[0].dim() > kept + 1 and tensors[0].numel() and not memory.fits_granules(tensors[0]):
        if not all(
            each.shape == tensors[0].shape and each[(0,) * (each.dim() - 2)].is_contiguous() for each in tensors
        ):
            break
        tensors = tuple(each.flatten(-2) for each in tensors)
    return tensors


def copy(destination: torch.Tensor, source: torch.Tensor) -> Callable[[], None]:
    if source.dtype != destination.dtype and (memory.holds_kv(source) or memory.looks_like_kv(source)):
        unsupported(f"a conversion of KV from {source.dtype} to {destination.dtype}")
    if source.dtype != destination.dtype or not _may_be_kv(source):
        return _erasure({"self": destination})
    destination, source = _in_whole_granules(destination, source)
    if memory.is_phantom(destination):
        memory.cells(destination, writing=True)
    return lambda: memory.store_cells(destination, memory.cells(source).copy())
