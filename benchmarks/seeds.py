"""This benchmark gives the CPU time of one seed of `ascendsim fuzz`, against that of importing the target."""

from measure import ascendsim, cost, import_cpu_s, parser, workspace

from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve

_SEEDS = 100  # None of them may fail, or shrinking would be counted.


def main() -> None:
    name = parser(__doc__).parse_args().target
    target = resolve(name, None, Cache())
    with workspace() as folder:
        importing = [import_cpu_s(target, folder) for _ in range(2)][-1]  # The first fills the caches.
        print(f"import {importing:.1f} CPU s", flush=True)
        fuzz = ascendsim("fuzz", "--target", name, "--jobs", "1", "--out", folder)
        cost([*fuzz, "single", "--seeds=1"])
        for scenario in ("single", "kv-pool", "pd-mooncake"):
            one, more = (cost([*fuzz, scenario, f"--seeds={count}"]).cpu_s for count in (1, 1 + _SEEDS))
            each = (more - one) / _SEEDS
            print(f"{scenario}: {1 / each:.1f} seeds a CPU s, each 1/{importing / each:.0f} of the import", flush=True)


if __name__ == "__main__":
    main()
