"""The CPU time of one seed of `ascendsim fuzz`, as a share of importing its target. See docs/performance.md."""

import argparse
import sys
import tempfile

from cost import adopt_orphans, cpu_s, import_cpu_s

from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import resolve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=["single", "pd-mooncake", "kv-pool"])
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--seeds", type=int, default=100, help="none of them may fail, or shrinking would be counted")
    options = parser.parse_args()
    adopt_orphans()
    target = resolve(options.target, None, Cache())
    importing = [import_cpu_s(target) for _ in range(2)][-1]  # the first fills the caches
    print(f"import {importing:.1f} CPU s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        fuzz = [sys.executable, "-m", "ascendsim", "fuzz", "--target", options.target, "--jobs", "1", "--out", folder]
        for name in options.scenarios:
            one, more = (cpu_s([*fuzz, name, f"--seeds={count}"]) for count in (1, 1 + options.seeds))
            each = (more - one) / options.seeds
            print(f"{name}: {1 / each:.1f} seeds a CPU s, each 1/{importing / each:.0f} of the import", flush=True)


if __name__ == "__main__":
    main()
