"""This benchmark gives the wall time of the README's first command, from a fresh clone and an empty cache."""

import argparse
import re
from pathlib import Path

from measure import ROOT, wall_s, workspace


def first_command_s(checkout: Path) -> float:
    with workspace() as folder:
        wall_s(["git", "clone", checkout, clone := folder / "clone"])
        [command, *_] = re.findall(r"```sh\n(.*)\n```", (clone / "README.md").read_text())
        caches = f"ASCENDSIM_CACHE={folder / 'cache'}", f"PIP_CACHE_DIR={folder / 'pip'}"
        # The command replays a bug, so its verdict is `fail`.
        return wall_s(["env", *caches, "bash", "-c", f"{command} | grep ^FAIL"], cwd=clone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="a clone of another ascendsim")
    against = parser.parse_args().against
    # In this order, a network or a machine that gets steadily faster favours neither.
    first, *ours, last = map(first_command_s, (against, ROOT, ROOT, against))
    print(f"the other {first:.0f} s and {last:.0f} s; this one {ours[0]:.0f} s and {ours[1]:.0f} s")
    print(f"ratio {sum(ours) / (first + last):.2f}")


if __name__ == "__main__":
    main()
