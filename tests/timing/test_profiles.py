import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascendsim import AscendsimError
from ascendsim.report.idle import Kernel
from ascendsim.timing.idle import account
from ascendsim.timing.profiles import read_profile

HEADER = "Name,Start Time(us),Duration(us)\n"
# Epoch times, whose last digits a float would lose. The second kernel overlaps the first.
ROWS = "a,1736405443881410.001\t,10.5\nhcom_b,1736405443881415.001\t,10\nc,1736405443881430.002\t,1\n"


def totals(path):
    report = account("", read_profile(path))
    return report.span_us, report.busy_us, report.idle_us


@pytest.mark.parametrize(
    "content",
    [
        HEADER + ROWS,
        "Op Name,Task Start Time(us),Task Duration(us)\n" + ROWS,
        ("\ufeffA title\n\n" + HEADER + ROWS + "\n,,\n").replace("\n", "\r\n"),
        (HEADER + ROWS).replace(",", ";").replace(".", ","),
        (HEADER + "".join(reversed(ROWS.splitlines(keepends=True)))).encode("utf-16"),
    ],
)
def test_busy_time_is_the_union_of_the_kernels(write, content):
    assert totals(write(content, "kernel_details.csv").parent) == (21.001, 16, 5.001)


def test_a_trace_counts_kernels_and_collectives_but_no_waits(write):
    def task(pid, name, start, kind=None):
        return {
            "ph": "X",
            "pid": pid,
            "name": name,
            "ts": f"17364054438814{start}.001",
            "dur": 5,
            "args": {"Task Type": kind},
        }

    names = [
        {"name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in enumerate(["Python", "Ascend Hardware", "HCCL"])
    ]
    tasks = [task(0, "op", 10), task(1, "a", 20, "AI_CORE"), task(1, "wait", 25, "Notify Wait"), task(2, "hcom_x", 30)]
    report = account("", read_profile(write(json.dumps(names + tasks), "trace_view.json")))
    assert (report.span_us, [(gap.idle_us, gap.after, gap.before) for gap in report.gaps]) == (15, [(5, "a", "hcom_x")])


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20)), min_size=1))
def test_it_agrees_with_counting_each_instant(spans):
    kernels = sorted(Kernel(1000 * start, 1000 * (start + length), "k") for start, length in spans)
    assert account("", kernels).busy_us == len({at for start, length in spans for at in range(start, start + length)})


def test_steps_are_told_by_the_sampler():
    step = [(0, 4_000_000, "MatMul"), (4_000_000, 5_000_000, "ArgMaxV2")]
    kernels = [Kernel(n * 8_000_000 + start, n * 8_000_000 + end, name) for n in range(6) for start, end, name in step]
    assert account("", kernels).per_step == {"steps": 5, "step_ms": 8, "bubble_ms": 3, "bubble_share": 3 / 8}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Step,Computing\n1,2\n", ":1: it has no header"),
        (HEADER, "no kernel"),
        (HEADER + "a,soon,1\n", ":2: 'soon'"),
        (HEADER + "a,1.73641E+15,1\n", "lost its digits"),
        (HEADER + "a,1,1\nb,2", ":3: this row has 2 cells"),
        ("Device_id," + HEADER + "0,a,1,1\n1,a,1,1\n", "devices 0 and 1"),
        ('[{"ph": ', "not valid JSON"),
    ],
)
def test_what_cannot_be_read_is_refused_by_its_cause(write, content, words):
    with pytest.raises(AscendsimError, match=words):
        read_profile(write(content, "profile"))


def test_the_profiles_of_two_ranks_are_not_mixed(write, tmp_path):
    for rank in "01":
        write(HEADER + ROWS, f"rank{rank}/kernel_details.csv")
    with pytest.raises(AscendsimError, match="several profiles"):
        read_profile(tmp_path)
