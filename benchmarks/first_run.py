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
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{first_command_s(ROOT):.0f} s")


if __name__ == "__main__":
    main()
