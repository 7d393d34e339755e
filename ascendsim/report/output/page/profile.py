"""This module builds the page of `bubble --profile`."""

from collections.abc import Sequence

from ascendsim.report.idle import IdleReport, Kernel
from ascendsim.report.output.page.lanes import lanes
from ascendsim.report.output.page.markup import table, tag
from ascendsim.report.output.page.pages import document
from ascendsim.report.output.page.sections import section

_KERNELS_DRAWN = 1000


def idle_page(report: IdleReport, kernels: Sequence[Kernel]) -> str:
    title = f"The device idles {report.idle_us / (report.span_us or 1):.1%} of the time in {report.profile}"
    totals = f"Measured: span {report.span_us:.3f} us, busy {report.busy_us:.3f} us, idle {report.idle_us:.3f} us."
    at_ns = kernels[0].start_ns + 1000 * (report.gaps[0].at_us if report.gaps else 0)
    first = max(0, sum(kernel.start_ns < at_ns for kernel in kernels) - _KERNELS_DRAWN // 2)
    near = [(kernel.name, kernel.start_ns, kernel.end_ns) for kernel in kernels[first : first + _KERNELS_DRAWN]]
    gaps = ((f"{gap.idle_us:.3f}", f"{gap.at_us:.3f}", gap.after, gap.before) for gap in report.gaps)
    return document(
        title,
        tag("h1", title),
        tag("p", totals),
        section("Around the largest gap", [lanes([], near, near[0][1], max(end for *_, end in near))]),
        section("The largest gaps", [table(("Gap (us)", "At (us)", "After", "Before"), gaps)]),
    )
