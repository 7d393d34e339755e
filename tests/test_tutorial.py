"""The tutorial's commands run in one shell, as they are written, and print what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from repositories import commit, git

TEXT = (Path(__file__).parent.parent / "docs/tutorial.md").read_text()
STEPS = re.findall(r"(?s)```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", TEXT)
RELEASE, UPSTREAM = re.search(r"--branch v(\S+) .*(https://\S+)", TEXT).groups()


def is_shown(excerpt, output):
    """`...` stands for any text, and a long line may be wrapped."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in excerpt.split("..."))
    return bool(re.search("(?s).*".join(parts).replace("(?s)", ""), output, re.S))


def test_an_excerpt_may_leave_text_out_but_not_change_it():
    assert is_shown("PASS ...\n8 requests\n  completed", "PASS x\ny\n8 requests completed")
    assert not is_shown("PASS ...\n8 requests", "PASS x\n7 requests")


@pytest.mark.releases
def test_each_step_prints_what_the_tutorial_shows(tmp_path, copy_of):
    upstream = copy_of(RELEASE)
    commit(upstream, "release", {"Dockerfile": f"ARG VLLM_TAG=v{RELEASE.partition('rc')[0]}\n"})
    git(upstream, "tag", f"v{RELEASE}")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{upstream.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": UPSTREAM,
    }
    script = "".join(f"{commands}printf '\\0%s\\0' $?\n" for commands, _ in STEPS)
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    *parts, _ = done.stdout.split("\0")
    assert len(STEPS) > 5
    for (commands, excerpt), output, code in zip(STEPS, parts[::2], parts[1::2], strict=True):
        assert int(code) == excerpt.startswith("FAIL"), (commands, output, done.stderr)
        assert is_shown(excerpt, output), output
