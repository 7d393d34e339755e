"""This script imports a target's engine and worker in a plain interpreter: `plain_import.py PACKAGE FOLDER...`.

It adds only a torch_npu and the files of a build, because the worker cannot be imported without them.
"""

import importlib
import importlib.util
import os
import site
import sys
from pathlib import Path
from types import ModuleType


def import_target(package: str, *folders: str) -> None:
    for folder in folders:
        site.addsitedir(folder)
    spec = importlib.util.spec_from_file_location("ascendsim", Path(__file__).parent.parent / "ascendsim/__init__.py")
    assert spec
    sys.modules["ascendsim"] = importlib.util.module_from_spec(spec)

    from ascendsim.guest.compat import adapters
    from ascendsim.guest.eventloop import containment
    from ascendsim.guest.instrument import locations
    from ascendsim.guest.shims.distributed import collectives
    from ascendsim.guest.torch_backend import libraries

    locations.add_scratch(os.environ["TMPDIR"])
    containment.install()
    libraries.install("A2", libraries.Kernels({}, {}, {}))
    collectives.install()
    sys.modules["vllm_ascend._build_info"] = info = ModuleType("_build_info")
    vars(info).update(adapters._build_info(package, "A2"))
    vars(importlib.import_module("vllm_ascend"))["_build_info"] = info
    importlib.import_module("vllm.engine.arg_utils").current_platform.pre_register_and_update()
    importlib.import_module("vllm.plugins").load_general_plugins()
    importlib.import_module("vllm.v1.engine.core")
    importlib.import_module(adapters.worker_module())


if __name__ == "__main__":
    import_target(*sys.argv[1:])
    os._exit(0)
