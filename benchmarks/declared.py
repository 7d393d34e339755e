"""This module gives the sweep every setting of a target. The flags are those of the target's own parser."""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measure import beside_target

from ascendsim.search.declared import Settings, keys, other_values, variables
from ascendsim.targets.target import Target


def settings(target: Target) -> dict[str, Any]:
    """Return the flags as `--flag`, the keys of the additional config as `.key.inner`, and variables as `NAME`."""
    return {name: next(iter(values), None) for name, values in (*_flags(target), *keys(target), *variables(target))}


def _flags(target: Target) -> Settings:
    with tempfile.TemporaryDirectory() as folder:
        command, env = beside_target("declared_flags.py", target, Path(folder))
        output = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, check=True).stdout
    for flag, action in json.loads(output.splitlines()[-1]).items():
        choices = action["choices"] or ()
        if isinstance(choices, str):  # vLLM shows them in this way, if a plugin may add more.
            choices = re.findall(r"[\w.-]+", choices) if choices[0] in "{[" else ()
        yield flag, other_values(action["default"], choices)
