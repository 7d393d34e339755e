"""Two savings make the import of transformers five times as fast. Neither changes what the target sees."""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ascendsim.files.atomic import replace_file
from ascendsim.guest.instrument import attribution, import_hooks
from ascendsim.guest.instrument.attribution import pass_on


def install() -> None:
    import_hooks.after("transformers.utils.import_utils", _keep_the_scan)
    import_hooks.after("transformers", _guard_aliases)


def _keep_the_scan(import_utils: Any) -> None:
    """Keep the list of model classes on disk. For it, transformers reads the source of all its models, twice."""
    scan = getattr(import_utils, "create_import_structure_from_path", None)
    models = Path(import_utils.__file__).parents[1] / "models"

    def cached_scan(path: Any) -> Any:
        assert scan
        if Path(path) not in (models, models / "__init__.py"):
            return scan(path)
        key = hashlib.sha256(f"{models} {models.stat().st_ctime_ns}".encode(errors="replace")).hexdigest()
        file = Path(sys.pycache_prefix or "", f"transformers-{key}")
        with contextlib.suppress(Exception):  # A damaged pickle can raise anything.
            return pickle.loads(file.read_bytes())
        structure = scan(path)
        with contextlib.suppress(OSError):
            replace_file(file, pickle.dumps(structure))
        return structure

    if scan:
        import_utils.create_import_structure_from_path = cached_scan


def _guard_aliases(transformers: Any) -> None:
    """Let the old names of image processors' modules answer quickly for a name that they cannot have.

    Each alias imports its image processor when it is asked for any attribute, and a patch of the target asks every
    loaded module for one.
    """
    root = Path(transformers.__file__).parent
    for name, module in list(sys.modules.items()):
        if name.startswith("transformers.models.") and name.endswith("_fast") and "__getattr__" in vars(module):
            source = root.joinpath(*name.removesuffix("_fast").split(".")[1:]).with_suffix(".py")
            if source.is_file():
                vars(module)["__getattr__"] = functools.partial(_attribute, source, vars(module)["__getattr__"])


def _attribute(source: Path, forward: Callable[[str], Any], name: str) -> Any:
    if name.removesuffix("Fast").encode() not in source.read_bytes():
        raise attribution.emulated(AttributeError(name))
    return pass_on(forward, name)
