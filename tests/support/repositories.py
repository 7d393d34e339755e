"""A git repository that a test makes."""

import subprocess

import pytest


def git(folder, *arguments):
    who = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    return subprocess.run(
        ["git", "-C", folder, *who, *arguments], check=True, capture_output=True, text=True
    ).stdout.strip()


def commit(folder, title, files=None, day=1):
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", f"2026-01-{day:02}T00:00:00Z")
        git(folder, "commit", "--allow-empty", "-m", title)
    return git(folder, "rev-parse", "HEAD")
