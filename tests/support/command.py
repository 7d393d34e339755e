"""Runs `ascendsim` as a user would."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "ascendsim"]


def ascendsim(*arguments, **env):
    return subprocess.run([*COMMAND, *map(str, arguments)], env=os.environ | env, capture_output=True, text=True)
