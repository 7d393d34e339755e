"""This module runs pip, which knows the user's indexes, mirrors, proxies and certificates."""

import ast
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ascendsim.errors import TargetError

_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input"]
_SECTIONS = ("global", "install", ":env:")  # each overrides the one before it


def settings() -> dict[str, str]:
    """Return the options that `pip install` would use."""
    listing = subprocess.run([*_PIP, "config", "list"], capture_output=True, text=True, check=False).stdout
    found: dict[str, dict[str, str]] = {section: {} for section in _SECTIONS}
    for line in listing.splitlines():
        key, _, value = line.partition("=")
        section, _, option = key.partition(".")
        if section in found:
            found[section][option] = ast.literal_eval(value)
    return {option: value for section in _SECTIONS for option, value in found[section].items()}


def install(requirements: Sequence[str], folder: Path, scratch: Path, *, with_dependencies: bool = False) -> None:
    """Unpack wheels into `folder`, leaving what it already has alone. Nothing is built."""
    options = ["--quiet", "--no-user", "--no-compile", "--only-binary=:all:", "--retries=1"]
    if not with_dependencies:
        options.append("--no-deps")
    env = os.environ | {"TMPDIR": str(scratch), "PIP_REQUIRE_VIRTUALENV": "0"}
    with subprocess.Popen(
        [*_PIP, "install", *options, "--target", str(folder), *requirements],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as pip:
        try:
            output = pip.communicate()[0]
        except BaseException:
            os.killpg(pip.pid, signal.SIGKILL)
            pip.wait()
            raise
    if pip.returncode:
        errors = [line for line in output.splitlines() if line.startswith("ERROR")] or output.splitlines()
        kind = UnavailableError if "No matching distribution" in output and "Retrying" not in output else TargetError
        raise kind(
            f"pip could not install the target's runtime: {errors[-1] if errors else 'it gave no reason'}",
            "Check the network and `pip config list`. A target that has been fetched once works offline.",
        )


class UnavailableError(TargetError):
    """The index answered, and has no such wheel."""
