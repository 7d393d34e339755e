"""This module does what the command `python` does with its words."""

import getopt
import importlib.util
import os
import sys
from collections.abc import Sequence

from ascendsim.guest.instrument.attribution import emulated, pass_on
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.program import torchrun, user_code

_OPTIONS = "bBdEIOPqsSuW:X:"  # These change nothing here.
_SERVE = ["vllm.entrypoints.cli.main", "serve"]


def run(words: Sequence[str]) -> None:
    words = _without_options(list(words))
    sys.path[:0] = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if words[0] == "-m":
        sys.path.insert(0, os.getcwd())
        _run_module(words[1], words[2:])
    elif words[0] in ("-c", "-"):
        sys.path.insert(0, "")
        is_given = words[0] == "-c"
        source, sys.argv = words.pop(1) if is_given else sys.stdin.read(), words
        user_code.run_as_main(pass_on(compile, source, "<string>" if is_given else "<stdin>", "exec"))
    else:
        file, sys.argv = os.path.abspath(words[0]), words
        file = os.path.join(file, "__main__.py") if os.path.isdir(file) else file
        sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
        user_code.run_file(file)


def _without_options(words: list[str]) -> list[str]:
    end = next((index for index, word in enumerate(words) if word in ("-m", "-c")), len(words))
    try:
        rest = getopt.getopt(words[:end], _OPTIONS)[1]
    except getopt.GetoptError as error:
        unsupported(f"Python's option -{error.opt}")
    return [*rest, *words[end:]] or ["-"]


def _run_module(name: str, args: list[str]) -> None:
    if name in ("torch.distributed.run", "torch.distributed.launch"):
        torchrun.run(name, args)
        return
    if [name, *args[:1]] == _SERVE and "--headless" not in args:
        if any(word.startswith(("--api-server-count", "--data-parallel-size", "-dp", "-asc")) for word in args):
            note("Each `vllm serve` ran with one API server.")
        args = [*args, "--api-server-count", "1"]
    spec = pass_on(importlib.util.find_spec, name)
    if spec and spec.submodule_search_locations is not None:
        spec = pass_on(importlib.util.find_spec, f"{name}.__main__")
    if spec is None:
        raise emulated(ModuleNotFoundError(f"No module named {name!r}", name=name))
    sys.argv = [spec.origin or name, *args]
    code = pass_on(spec.loader.get_code, spec.name)  # type: ignore[union-attr]
    user_code.run_as_main(code, __file__=spec.origin, __spec__=spec, __package__=spec.parent)
