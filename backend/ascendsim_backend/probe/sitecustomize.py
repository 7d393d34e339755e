"""A copy of this file is first on each server's PYTHONPATH, so that every process that vLLM starts gets the probe."""

import importlib.machinery
import importlib.util
import os
import sys

if __name__ == "sitecustomize":
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (shadowed := importlib.machinery.PathFinder.find_spec(__name__, others)) and shadowed.loader:
        shadowed.loader.exec_module(importlib.util.module_from_spec(shadowed))

    from ascendsim.guest.instrument import import_hooks

    for name in ("vllm", "vllm_ascend"):
        import_hooks.before(name, lambda: importlib.import_module("ascendsim_backend.probe.attach").attach())
