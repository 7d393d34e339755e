"""This benchmark compares our totals for two real profiles with the profiler's own.

The profiles are samples of Ascend/msinsight. The folder must hold them under the names below.
"""

import argparse
import math
import sys
from pathlib import Path

from ascendsim.timing.idle import account
from ascendsim.timing.profiles import read_profile

# These are the span, the busy time and the idle time, in microseconds.
PROFILERS_TOTALS = {
    "msinsight_level0_cnn": (116251.183, 90343.069, 25908.114),
    "msinsight_level0_cnn/trace_view.json": (116251.183, 90343.069, 25908.114),
    "msinsight_level2_llm_train": (810022.360, 651464.360, 158558.000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, all_agree = parser.parse_args().folder, True
    for name, theirs in PROFILERS_TOTALS.items():
        report = account(name, read_profile(folder / name))
        ours = report.span_us, report.busy_us, report.idle_us
        agrees = all(math.isclose(one, other, abs_tol=0.1) for one, other in zip(ours, theirs, strict=True))
        print(f"{name}: {'the same' if agrees else f'{ours}, and not {theirs}'}")
        all_agree &= agrees
    sys.exit(not all_agree)
