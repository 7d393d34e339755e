"""This module tells a scenario from other YAML, without parsing it."""

import re

# Other tools have a list called `instances`. Ours is a mapping.
_INSTANCES = re.compile(rb"(?:^|[\r\n\xbf\xfe\xff])[\"']?instances[\"']?\s*:(?!\s*[-\[])")


def has_instances(start: bytes) -> bool:
    return bool(_INSTANCES.search(start.replace(b"\0", b"")))  # UTF-16 has a zero beside each of these letters.
