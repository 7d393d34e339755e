"""This module finds the folder that keeps downloads between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("ASCENDSIM_CACHE") or platformdirs.user_cache_dir("ascendsim")
    return Path(chosen).expanduser().absolute()
