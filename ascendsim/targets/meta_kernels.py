"""This module compiles the target's own meta kernels against the runtime's torch, without CANN or torch_npu."""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from ascendsim.protocol.messages import META_NAMESPACE
from ascendsim.targets.cache import Cache
from ascendsim.targets.preconditions import definitions
from ascendsim.targets.target import Target

_LITERAL = r'"((?:[^"\\]|\\.)*)"'
_MOST_NESTED_HEADERS = 8
_PRELUDE = """
#include <torch/library.h>
#include <torch/types.h>
#include <torch/version.h>
#define VLLM_ENABLE_ATB_AND_DIRECT_KERNELS
extern "C" { char soc_name[64]; }
static const char *aclrtGetSocName() { return soc_name; }
"""
_failures: dict[str, str] = {}  # A command with many runs tries each source only once.


class NoMetaKernelsError(Exception):
    """The target's meta kernels cannot be built. The message says why."""


def ensure_meta_kernels(target: Target, cache: Cache) -> Path:
    """Return a folder with `meta.so` and `schemas.json`."""
    sources, schemas = _read(target)
    [torch] = [folder / "torch" for folder in target.runtime if (folder / "torch").is_dir()]
    key = hashlib.sha256(f"{torch}{sources}{schemas}".encode()).hexdigest()[:16]

    def build(folder: Path, scratch: Path) -> None:
        compiler = shutil.which(os.environ.get("CXX") or "c++")
        if compiler is None:
            raise NoMetaKernelsError("its meta kernel needs a C++ compiler. Install one, or set CXX")
        cache.progress("Compiling the target's meta kernels (once)")
        includes = (f"-I{torch / 'include' / each}" for each in ("", "torch/csrc/api/include"))
        options = "-std=c++20", "-O0", "-w", "-shared", "-fPIC", *includes, f"-L{torch / 'lib'}"
        command = [compiler, *options, "meta.cpp", "-lc10", "-ltorch_cpu", "-o", str(folder / "meta.so")]
        for source in sources:
            (scratch / "meta.cpp").write_text(source)
            result = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
            if not result.returncode:
                break
        else:
            first = next((line for line in result.stderr.splitlines() if "error" in line), "")
            _failures[key] = f"the target's meta kernels do not compile here: {first.strip()[:200]}"
            raise NoMetaKernelsError(_failures[key])
        (folder / "schemas.json").write_text(json.dumps(schemas))

    if key in _failures:
        raise NoMetaKernelsError(_failures[key])
    return cache.ensure("meta_kernels", key, build, needs=["meta.so", "schemas.json"])


def schemas_of(target: Target, op: str) -> list[str]:
    """Return each schema that the target's source has for the op, whichever device it is for."""
    file = target.sources and target.sources / "csrc" / "torch_binding.cpp"
    if not file or not file.is_file():
        return []
    every = _schemas(_code(file))
    return [schema for schema in every if schema.partition("(")[0].partition(".")[0].strip() == op]


@functools.lru_cache(4)
def _schemas(code: str) -> tuple[str, ...]:
    """Return the schema of each `ops.def` in C++ source. A schema may be split into several string literals."""
    runs = re.findall(rf"ops\.def\(((?:\s*{_LITERAL})+)", code)
    return tuple("".join(re.findall(_LITERAL, run)).replace('\\"', '"').strip() for run, _ in runs)


def _read(target: Target) -> tuple[list[str], list[str]]:
    """Return the source files to try, and the ops' schemas.

    The first also has the kernels that share a header with device code. The last needs only torch.
    """
    folder = target.sources and target.sources / "csrc"
    if not folder or not all((folder / name).is_file() for name in ("torch_binding.cpp", "torch_binding_meta.cpp")):
        raise NoMetaKernelsError("the target comes without csrc/, which has its meta kernel")
    binding = _code(folder / "torch_binding.cpp")
    meta = _code(folder / "torch_binding_meta.cpp")
    # Each file registers its ops for the 310P first. If the other devices have an op of the same name, theirs counts.
    schemas = {text.partition("(")[0].strip(): text for text in _schemas(binding)}
    headers = [folder / name for name in re.findall(r'#include "(.+meta\.h)"', meta)]
    adapters = [folder / name for name in re.findall(r'#include "(.+_adpt\.h)"', meta)]
    body = re.split(r"(?:#ifdef \w+\s*)?namespace\s*\{\s*TORCH_LIBRARY_IMPL_EXPAND", meta)[0]
    body = "".join(map(_with_own_headers, headers)) + body
    kernels = dict(re.findall(r'ops\.impl\(\s*"([\w.]+)",\s*&?\s*([\w:]+)\s*\)', meta))
    kernels = {name: function for name, function in kernels.items() if name in schemas}
    wanted = {function.rpartition(":")[2] for function in kernels.values()}
    shared = "".join(_only(wanted, _code(header)) for header in adapters if header.is_file())
    return [_source(each, kernels) for each in dict.fromkeys((shared + body, body))], list(schemas.values())


def _source(body: str, kernels: dict[str, str]) -> str:
    """Return a file that has the body without its includes, and that registers the kernels which the body defines."""
    body = re.sub(r"(?m)^#(include|pragma).*", "", body)
    registered = []
    for name, function in kernels.items():
        bare_name = function.rpartition(":")[2]
        if re.search(rf"\b{bare_name}\s*\(", body):
            registered.append(f'ops.impl("{name}", &{function});')
    registration = f"TORCH_LIBRARY_IMPL({META_NAMESPACE}, CompositeExplicitAutograd, ops) {{ {' '.join(registered)} }}"
    return f"{_PRELUDE}{body}\n{registration}\n"


def _only(wanted: set[str], code: str) -> str:
    """Return the code with only the wanted functions, and those that they call."""
    texts = {name: [(node.text or b"").decode() for node in nodes] for name, nodes in definitions(code).items()}
    waiting = list(wanted)
    while waiting:
        waiting += re.findall(r"(\w+)\s*\(", "".join(texts.pop(waiting.pop(), ())))
    for unused in texts.values():
        for text in unused:
            code = code.replace(text, "")
    return code


def _with_own_headers(header: Path, depth: int = 0) -> str:
    """Return a header's code, with each `#include "..."` replaced by the code of that file."""
    if not header.is_file() or depth > _MOST_NESTED_HEADERS:
        return ""
    return re.sub(r'#include "(.+)"', lambda line: _with_own_headers(header.parent / line[1], depth + 1), _code(header))


def _code(file: Path) -> str:
    """Return a C++ file's text, without the lines that are only comments."""
    return re.sub(r"(?m)^\s*//.*", "", file.read_text(errors="replace"))
