"""Runs a script of this folder with a release's packages, as torch and FastAPI are not in ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving
from ascendsim.targets.target import resolve


def environment(release):
    target = resolve(release, None, Cache())
    paths = os.pathsep.join(map(str, [*target.runtime, ensure_serving(target.vllm, Cache())]))
    return os.environ | {"PYTHONPATH": paths, "PYTHONPYCACHEPREFIX": str(target.bytecode)}


def script(name, env, *arguments, given=None):
    """What it prints as its last line, in JSON."""
    command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    done = subprocess.run(command, env=env, input=json.dumps(given), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])
