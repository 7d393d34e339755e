"""This benchmark gives the wall time of a warm run, against that of a cold one."""

import json
import shutil
import statistics

from measure import ascendsim, parser, wall_s, workspace

from ascendsim.targets.cache import Cache
from ascendsim.targets.target import resolve


def main() -> None:
    options = parser(__doc__).parse_args()
    with workspace() as folder:
        target = shutil.copytree(resolve(options.target, None, Cache()).ascend.root, folder / "checkout")
        digests = set()

        def run(*variables: str) -> float:
            words = "run", "pd-mooncake", "--runner", "light", "--target", target, "--json", folder / "report.json"
            seconds = wall_s(["env", *variables, *ascendsim(*words)])
            digests.add(json.loads((folder / "report.json").read_text())["digest"])
            return seconds

        def run_after_an_edit() -> float:
            for file in target.glob("vllm_ascend/worker/**/model_runner*.py"):
                file.write_text(file.read_text() + "\nEDITED = True\n")
            return run()

        # In another folder, a command finds no warm server.
        jobs = {"cold": lambda: run(f"XDG_RUNTIME_DIR={target}"), "warm": run, "after an edit": run_after_an_edit}
        run()
        try:
            wall_s(ascendsim("warm", target))
            rounds = [[job() for job in jobs.values()] for _ in range(6)][1:]  # The first round fills the caches.
        finally:
            wall_s(ascendsim("warm", "--stop"))
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for job, seconds in zip(jobs, medians, strict=True):
        print(f"{job:16}{seconds:6.1f} s{seconds / medians[0]:6.2f}")
    print(f"Warm and cold runs gave {len(digests)} digest(s).")


if __name__ == "__main__":
    main()
