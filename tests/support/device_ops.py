"""Prints the expressions that the virtual NPU and the CPU compute differently, or that only one of them rejects."""

import copy
import functools
import json
from types import SimpleNamespace

import numpy as np
import torch

from ascendsim.guest.instrument.attribution import KernelInputError
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.guest.npu import memory, rotary
from ascendsim.guest.npu.device import npu
from ascendsim.guest.ops import native, rules
from ascendsim.guest.torch_backend import libraries
from ascendsim.guest.triton import kernels, language

this_process().spec = SimpleNamespace(run=SimpleNamespace(granule_bytes=32))
libraries.install("A2", libraries.Kernels({}, {}, {}))
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "==", ">="]
FUNCTIONS = [
    "fmod",
    "remainder",
    "floor_divide",
    "xlogy",
    "copysign",
    "clamp_min",
    "clamp_max",
    "bitwise_and",
    "bitwise_left_shift",
    "rsub",
    "true_divide",
    "float_power",
    "maximum",
    "isin",
    "searchsorted",
    "bucketize",
    "full_like",
]
FORMS = [
    *(form.format(sign) for sign in OPERATORS for form in ("t {} n", "n {} t", "t {} t")),
    *(f"t.__i{name}__(n)" for name in ("add", "mod", "floordiv", "and", "lshift", "pow")),
    *(f"torch.{name}({operands})" for name in FUNCTIONS for operands in ("t, n", "n, t")),
    "torch.remainder(t, n, out=torch.empty_like(t))",
    "torch.div(t, n, rounding_mode='floor')",
    "torch.where(t > 2, t, n)",
    "t.masked_fill(t > 2, n)",
    "t.clamp(1, n)",
    "copy.deepcopy(t)",
    "(t.new_empty(0).set_(t.untyped_storage()[: 2 * t.itemsize], 0, (2,), (1,)).fill_(n), t + 0)[1]",
    "t.repeat_interleave(2)",
    "t.repeat_interleave(torch.ones(len(t), dtype=torch.long, device=t.device), 0)",
    "t[t > 0] if t.dim() == 1 else t",
]
WRONG_SHAPES = ["t + t[..., 1:]", "torch.cat([t, t[None]])", "t @ t[..., 1:]"]


def result(form, tensor, number):
    try:
        value = eval(form, {"torch": torch, "copy": copy, "t": tensor, "n": number})
    except (NotImplementedError, Unmodelled):
        return "no kernel"  # The CPU has none for this type, and an NPU may have one.
    except (RuntimeError, TypeError, IndexError):
        return "rejected"
    if not isinstance(value, torch.Tensor):
        return value
    return str(value.dtype), list(value.shape), value


def agree(ours, real):
    if isinstance(ours, tuple) and isinstance(real, tuple):
        return ours[:2] == real[:2] and (memory.is_made_up(ours[2]) or repr(ours[2].tolist()) == repr(real[2].tolist()))
    return ours == real


differences = []
for sample in (torch.arange(1, 6, dtype=torch.int32), torch.arange(1.0, 6.0), torch.ones(3, 4, dtype=torch.bfloat16)):
    for form in (*FORMS, *WRONG_SHAPES):
        for number in (3, 2.5):
            ours, real = result(form, sample.to("npu"), number), result(form, sample.clone(), number)
            # An op on a phantom may accept a type that the CPU rejects. That accuses nobody.
            lenient = real in ("rejected", "no kernel") and sample.dim() == 2 and form not in WRONG_SHAPES
            if not agree(ours, real) and not lenient:
                differences.append(f"{form} with n={number}, {sample.dtype}: {ours}, not {real}")
sized = native.by_rule("a.plan", rules.like)(torch.empty(7, dtype=torch.int32, device="meta"))
if (sized.is_meta, sized.shape) != (True, (7,)):
    differences.append(f"a native op on a meta tensor gives {sized.shape} on {sized.device}")


def outcome(rule, *shapes, dtype=torch.bfloat16):
    try:
        return list(native.by_rule("an.op", rule)(*(memory.empty(shape, dtype) for shape in shapes)).shape)
    except (Unmodelled, KernelInputError) as error:
        return type(error)


def knows_one_width(x, weight):
    assert x.shape[1] == 128
    return x @ weight


outcomes = [
    outcome(lambda x, weight: torch.mm(x, weight), (3, 8), (8, 5)),
    outcome(lambda x, weight: torch.mm(x, weight), (3, 8), (7, 5)),
    outcome(lambda x, weight: torch.mm(x, weight), (3, 8), (4, 5), dtype=torch.int8),  # Two values may share a byte.
    outcome(lambda x, weight: torch.mm(x, weight), (3, 8), (2, 8, 5)),
    outcome(knows_one_width, (3, 8), (8, 5)),
]
if outcomes != [[3, 5], KernelInputError, Unmodelled, Unmodelled, Unmodelled]:
    differences.append(f"a rule's rejections give {outcomes}")
for descending in (False, True):
    rows = torch.tensor([[3, 1, 2], [5, 6, 4]])
    ordered = language.ASCEND_NAMES["sort"](rows.numpy(), dim=1, descending=descending).tolist()
    if ordered != rows.sort(dim=1, descending=descending)[0].tolist():
        differences.append(f"Triton's sort gives {ordered}")
table = memory.empty((16, 8), torch.bfloat16)
rotary.mark_table(None, "cos_sin_cache", table)
for view, rows in ((table, [3, 5]), (table.view(32, 4), [6, 11])):
    npu.rotated = []
    rotary.follow([view, torch.tensor(rows).to("npu")])
    if [each.tolist() for each in npu.rotated] != [[3, 5]]:
        differences.append(f"the rows {rows} of a rotary table are taken for the positions {npu.rotated}")
tl = SimpleNamespace(**language.NAMES)


@kernels.JITFunction
def counts_and_clears(lengths, total, activations):
    tl.store(total, tl.sum(tl.load(lengths + tl.arange(0, 2))))
    tl.store(activations + tl.arange(0, 8), 0)


total = torch.zeros(1, dtype=torch.int64).to("npu")
counts_and_clears[(1,)](torch.tensor([2, 3]).to("npu"), total, memory.empty((2, 4), torch.bfloat16))
if total.item() != 5:
    differences.append(f"a kernel that also clears activations counts {total.item()}")


@kernels.JITFunction
def gathers(positions, doubled, table, rows):
    position = tl.load(positions + tl.arange(0, 2))
    tl.store(doubled + tl.arange(0, 2), position * 2)
    tl.store(rows + tl.arange(0, 2), tl.load(table + position).to(tl.float32) * position)


@kernels.JITFunction
def ranks(scores, best):
    tl.store(best + tl.arange(0, 2), tl.load(scores + tl.arange(0, 2)) > 0)


doubled = torch.zeros(2, dtype=torch.int64).to("npu")
gathers[(1,)](torch.tensor([2, 3]).to("npu"), doubled, table, memory.empty((2, 4), torch.bfloat16))
if doubled.tolist() != [4, 6]:
    differences.append(f"a kernel that also gathers activations gives {doubled.tolist()}")
try:
    ranks[(1,)](table, doubled)
    differences.append("a kernel derives bookkeeping from activations, and that is no gap")
except Unmodelled as gap:
    differences += [] if "derives bookkeeping" in gap.what else [gap.what]


@kernels.JITFunction
def zeroes(starts, lengths, width: "constexpr"):  # noqa: F821
    done = tl.program_id(1).to(tl.int64) * width
    length = tl.load(lengths + tl.program_id(0))
    if done >= length:
        return
    start = tl.cast(tl.load(starts + tl.program_id(0)), tl.pointer_type(tl.int32))
    columns = done + tl.arange(0, width).to(tl.int64)
    tl.store(start + columns, tl.zeros([width], tl.int32), mask=columns < length)


cache = memory.empty((64, 8), torch.float32)  # Each row is one granule.
memory.mark_as_cache(cache)
memory.cells(cache, writing=True)[...] = 1
runs = {2: 5, 7: 1, 20: 0, 30: 11, 63: 1}  # from this row on, so many rows
tables = [cache.data_ptr() + 32 * row for row in runs], [8 * count for count in runs.values()]
zeroes[(len(runs), 8)](*(torch.tensor(each).to("npu") for each in tables), 16)
zeroed = [row for row, cell in enumerate(memory.cells(cache)[:, 0]) if not cell]
if zeroed != [row + offset for row, count in runs.items() for offset in range(count)]:
    differences.append(f"a kernel that zeroes {runs} has zeroed {zeroed}")


@kernels.JITFunction
def mixes(source, result, length):
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    at += 1
    value = tl.load(source + at - 1, mask=at < length, other=7) + at % 3 + tl.where(at < 9, at.to(tl.int64), -at)
    tl.store(at + (result - 1), value, mask=(at < length + 2) & (at != 5))


source, mixed, at = torch.arange(80) ** 2, torch.zeros(80, dtype=torch.int64).to("npu"), torch.arange(1, 81)
mixes[(20,)](source.to("npu"), mixed, 70)
wanted = (source.where(at < 70, 7) + at % 3 + at.where(at < 9, -at)) * ((at < 72) & (at != 5))
if mixed.tolist() != wanted.tolist():
    differences.append(f"many programs at once give {mixed.tolist()}")


@kernels.JITFunction
def rounds_and_bounds(values, bounds):
    value = tl.load(values + tl.program_id(0))
    with tl.scope(core_mode="vector"):
        tl.atomic_min(bounds, tl.floor(value))
        tl.atomic_max(bounds + 1, tl.ceil(value))


bounds = torch.zeros(2, dtype=torch.int32).to("npu")
rounds_and_bounds[(3,)](torch.tensor([1.5, -2.5, 3.25]).to("npu"), bounds)
if bounds.tolist() != [-3, 4]:
    differences.append(f"the rounded bounds are {bounds.tolist()}")


@kernels.JITFunction
def copies(sources, destinations, lengths, element: "constexpr", width: "constexpr"):  # noqa: F821
    number = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    length = tl.load(lengths + number)
    if number == 0 or length == 0:
        return
    source = tl.load(sources + number).to(tl.pointer_type(element))
    destination = tl.load(destinations + number).to(tl.pointer_type(element))
    offsets = tl.arange(0, width)
    for done in range(0, length, width):
        mask = done + offsets < length
        tl.store(destination + done + offsets, tl.load(source + done + offsets, mask=mask), mask=mask)


moves = [(0, 40, 3), (4, 44, 5), *[(0, 0, 0)] * 5, (20, 63, 1)]  # from this row, to that one, so many rows
for element, size, width in ((tl.uint64, 8, 8), (tl.uint8, 1, 64), (tl.uint8, 1, 48)):
    memory.cells(cache, writing=True)[:, 0] = wanted = list(range(64))
    tables = [[cache.data_ptr() + 32 * move[side] for move in moves] for side in (0, 1)]
    tables.append([32 // size * count for _, _, count in moves])
    copies[(4, 2)](*(torch.tensor(each).to("npu") for each in tables), element, width)
    for start, end, count in moves[1:]:
        wanted[end : end + count] = range(start, start + count)
    if memory.cells(cache)[:, 0].tolist() != wanted:
        differences.append(f"a kernel that copies {width} elements at once gives {memory.cells(cache)[:, 0]}")


@kernels.JITFunction
def wraps(result, start):
    tl.store(result + tl.arange(0, 4), tl.arange(0, 4) + tl.load(start))


wrapped = torch.zeros(4, dtype=torch.int64).to("npu")
wraps[(1,)](wrapped, torch.tensor([2**31 - 2], dtype=torch.int32).to("npu"))
if wrapped.tolist() != [2**31 - 2, 2**31 - 1, -(2**31), 1 - 2**31]:
    differences.append(f"32-bit integers do not wrap around: {wrapped.tolist()}")


@kernels.JITFunction
def _helper(pointer, row, width: "constexpr"):  # noqa: F821
    return tl.load(pointer + row * width + tl.arange(0, width))


@kernels.JITFunction
def ragged(starts, values, table, sums, result, count, width: "constexpr"):  # noqa: F821
    """It has branches, loops of different lengths, a reduction, a gather, and a load of what it has stored."""
    row = tl.program_id(0)
    tl.store(sums + row, tl.load(sums + row) + 1)  # A restart must not count twice.
    if row == count:
        return
    start, end = tl.load(starts + row), tl.load(starts + row + 1)
    for first in range(start, end, width):
        at = first + tl.arange(0, width)
        own = tl.load(values + at, mask=at < end, other=0)
        picked = tl.gather(_helper(table, row, width), own % width, 0)
        tl.store(result + at, picked + tl.max(own, axis=0) + tl.cumsum(own, 0), mask=at < end)
        if tl.sum(own, axis=0) % 2:
            tl.store(sums + row, tl.load(sums + row) + min(end - first, width))


@kernels.JITFunction
def square(starts, values, table, sums, result, count, width: "constexpr"):  # noqa: F821
    """Its blocks have two dimensions, so its programs cannot run together."""
    row, at = tl.program_id(0), tl.arange(0, width)
    tl.store(sums + row, tl.sum(tl.sum(at[:, None] * _helper(table, row, width)[None, :], 0), 0))


@kernels.JITFunction
def counts_in_order(starts, values, table, sums, result, count, width: "constexpr"):  # noqa: F821
    tl.store(sums + tl.program_id(0), tl.load(sums + tl.program_id(0)) + 1)
    tl.store(result + tl.atomic_add(values, 1) % 4, tl.program_id(0))


def memory_after(kernel, seed, *, alone):
    draw = functools.partial(torch.randint, generator=torch.Generator().manual_seed(seed))
    count = 3 + seed % 7
    starts = torch.cat([torch.zeros(1, dtype=torch.int64), draw(0, 2 + seed % 9, (count,)).cumsum(0)])
    given = [starts, draw(0, 50, (99,)), draw(0, 9, (count + 1, 4)), draw(0, 9, (count + 1,)), draw(0, 9, (99,))]
    tensors = [each.to(torch.int32).to("npu") for each in given]
    kernel._needs_programs_alone = alone
    kernel[(count + 1,)](*tensors, count, 4)
    return [each.tolist() for each in tensors]


for kernel in (ragged, square, counts_in_order):
    for seed in range(40):
        if memory_after(kernel, seed, alone=True) != memory_after(kernel, seed, alone=False):
            differences.append(f"{kernel.__name__} gives other values when its programs run together, with seed {seed}")
    if kernel._needs_programs_alone == (kernel is ragged):
        differences.append(f"the programs of {kernel.__name__} have run in the wrong way")
generator = torch.Generator(device="npu").manual_seed(1)
generator.set_offset(generator.get_offset() + 8)
if generator.get_offset() != 8 or torch.rand(1, generator=generator) != torch.rand(1, generator=torch.manual_seed(1)):
    differences.append("the device's generator loses its offset or its seed")

total = native.NativeOp("total", lambda overload: lambda tensor, sizes: tensor.new_empty(sum(sizes)), list, None)
if [len(total(torch.ones(1, device="npu"), np.array(sizes))) for sizes in ([1, 2], [4])] != [3, 4]:
    differences.append("a native op does not take an array for a list")

for is_idle in (False, True):
    with npu.warm_up(idling=is_idle):
        if (memory_after(ragged, 1, alone=True) == memory_after(square, 1, alone=True)) == is_idle:
            differences.append("a runner's kernels must run in an idle rank's dummy batch, and not at the start")
print(json.dumps(differences))
