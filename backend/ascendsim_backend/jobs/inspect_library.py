"""This job tells whether torch_npu or Mooncake can be used."""

import json
import sys
from importlib import metadata
from typing import Any


def _torch_npu() -> dict[str, Any]:
    import torch_npu

    names = [torch_npu.npu.get_device_name(index) for index in range(torch_npu.npu.device_count())]
    return {"version": torch_npu.__version__, "devices": names}


def _mooncake() -> dict[str, Any]:
    import mooncake.engine
    import mooncake.store

    projects = metadata.packages_distributions().get("mooncake", ())
    return {"version": next(map(metadata.version, projects), mooncake.engine.__file__)}


if __name__ == "__main__":
    try:
        result = {"torch_npu": _torch_npu, "mooncake": _mooncake}[sys.argv[1]]()
    except Exception as error:
        cause = error.__cause__ or error  # torch wraps what its device plugin raises
        result = {"error": f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"}
    print(json.dumps({"result": result}))
