"""This benchmark runs each scenario of docs/fixes/ before and after its upstream fix. See docs/fixes.md."""

import argparse
import functools
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import ROOT, remembered

import ascendsim
from ascendsim.findings import verdict_of
from ascendsim.report.output.junit import summary
from ascendsim.report.report import Report

_NEEDED = ("vllm_ascend", "csrc", "setup.py", "requirements.txt", "Dockerfile*", ".github/vllm-*")


def git(clone: Path, *arguments: str, **variables: str) -> str:
    command = ["git", "-C", str(clone), *arguments]
    return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout


def outcomes(clone: Path, scenario: Path, folder: Path) -> list[str]:
    """Return the outcomes of the fix's parent and of the fix. Only the folder is written to, never the clone."""
    fix = git(clone, "log", "-1", "--format=%H", "--extended-regexp", rf"--grep=^\[.*\(#{scenario.stem}\)$").strip()
    reports = []
    for commit in (f"{fix}^", fix):
        restore = f"--work-tree={folder / 'tree'}", "restore", f"--source={commit}", "--staged", "--worktree"
        git(clone, *restore, "--", *_NEEDED, GIT_INDEX_FILE=str(folder / "index"))
        reports.append(ascendsim.run(scenario, target=folder / "tree"))
    before, after = reports
    return [summary_without_races_of(after, before), summary_without_races_of(before, after)]


def summary_without_races_of(other: Report, report: Report) -> str:
    """Return the report's summary. A race that both commits have says nothing about the fix, so it is only counted."""
    races = {each.identity("cause") for each in other.findings if each.check == "race"}
    own = [each for each in report.findings if each.identity("cause") not in races]
    text = summary(replace(report, findings=own, verdict=verdict_of(own, report.unsupported)))
    shared = len(report.findings) - len(own)
    return f"{text} (races on both commits: {shared})" if shared else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of vllm-project/vllm-ascend")
    parser.add_argument("numbers", nargs="*", help="only these pull requests")
    parser.add_argument("--resume", type=Path, help="a file that keeps each result")
    options = parser.parse_args()
    every = sorted((ROOT / "docs" / "fixes").glob("*.yaml"))
    chosen, told_apart = [each for each in every if each.stem in (options.numbers or [each.stem])], 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tree").mkdir()
        for scenario in chosen:
            job = functools.partial(outcomes, options.clone, scenario, Path(folder))
            before, after = remembered(options.resume, scenario.stem, job)
            told_apart += before.startswith(("fail", "refused")) and after.startswith("pass")
            print(f"#{scenario.stem}\n  parent: {before}\n  fix:    {after}", flush=True)
    print(f"{told_apart} of {len(chosen)} scenarios fail on the parent and pass on the fix")
    raise SystemExit(told_apart < len(chosen))


if __name__ == "__main__":
    main()
