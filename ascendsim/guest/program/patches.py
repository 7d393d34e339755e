"""An engine's real processes may be forks, which inherit the program's patches. Here they start afresh."""

import types
from typing import Any
from unittest import mock

from ascendsim.guest.instrument import import_hooks
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.program import made_up

_OF_ENGINES = ("vllm", "torch_npu", "ascendsim.guest")
patched: list[str] = []


def _remember(owner: Any) -> None:
    module = owner.__name__ if isinstance(owner, types.ModuleType) else getattr(owner, "__module__", owner)
    if str(module).startswith(_OF_ENGINES):
        patched.append(str(module))


def note_if_any() -> None:
    if patched:
        made_up.note("lacked", f"the program's patch of {patched[-1]} inside an engine's own processes")


def _watch_monkeypatch(module: Any) -> None:
    assign = module.MonkeyPatch.setattr

    def remembering(monkeypatch: Any, target: Any, *args: Any, **kwargs: Any) -> None:
        _remember(target)
        pass_on(assign, monkeypatch, target, *args, **kwargs)

    module.MonkeyPatch.setattr = remembering


def install() -> None:
    kind: Any = mock._patch
    enter = kind.__enter__

    def remembering(patch: Any) -> Any:
        result = pass_on(enter, patch)
        _remember(patch.target)
        return result

    kind.__enter__ = remembering
    import_hooks.after("_pytest.monkeypatch", _watch_monkeypatch)
