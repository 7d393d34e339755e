"""This module sees which keys of a connector's extra config the target reads.

Configs are copied, merged and pickled on their way, so each key is a string that notices when a lookup compares a
name with it. The mapping itself notices the names that were looked for and not found.
"""

import sys
from collections.abc import Mapping
from typing import Any

from ascendsim.events import KeyRead
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import probe

_reported: set[tuple[str, str]] = set()


def _read(scope: str, key: object) -> None:
    if type(key) is str and (scope, key) not in _reported and this_process().thread_name():
        _reported.add((scope, key))
        this_process().emit(KeyRead, instance=this_process().spec.instance, scope=scope, key=key)


class _Key(str):
    """A key notes that it was read when a lookup finds it, even in a copy of its dict."""

    scope = ""
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if (equal := str.__eq__(self, other)) is True:
            _read(self.scope, other)
        return equal


class _Watched(dict[str, Any]):
    """This extra config notes each key that the target looks for."""

    scope = ""

    def get(self, key: str, default: Any = None) -> Any:
        _read(self.scope, key)
        return super().get(key, default)

    def __contains__(self, key: object) -> bool:
        _read(self.scope, key)
        return super().__contains__(key)

    def items(self) -> Any:
        """Count every key as read if a connector iterates over them, since it may pass any of them to a library."""
        if "/distributed/" in (locations.target_location(sys._getframe(1).f_code.co_filename, 0) or ""):
            for key in self:
                _read(self.scope, str.__str__(key))
        return super().items()


def _watched(value: Any, scope: str) -> Any:
    if isinstance(value, list):  # nested connectors
        return [_child(item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict) or isinstance(value, _Watched):
        return value
    watched = _Watched()
    watched.scope = scope
    for name, item in value.items():
        if isinstance(name, str):
            name = _Key(name)
            name.scope = scope
        watched[name] = _watched(item, f"{scope}.{name}")
    return watched


def _child(config: Mapping[str, Any]) -> dict[str, Any]:
    if "kv_connector_extra_config" not in config:
        return dict(config)
    return {
        **config,
        "kv_connector_extra_config": _watched(config["kv_connector_extra_config"], str(config.get("kv_connector"))),
    }


def watch(config: Any) -> None:
    """Watch the extra config of a KVTransferConfig or an ECTransferConfig."""
    for kind in ("kv", "ec"):
        if isinstance(extra := probe(config, f"{kind}_connector_extra_config"), dict):
            watched = _watched(extra, str(getattr(config, f"{kind}_connector")))
            object.__setattr__(config, f"{kind}_connector_extra_config", watched)
