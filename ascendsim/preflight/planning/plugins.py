"""A parser's plugin is a Python file that registers further names. It is read for those, and never run."""

import re

from ascendsim.findings import Gap
from ascendsim.preflight.planning.servers import Served
from ascendsim.preflight.reading.shell.state import Reading

_PLUGINS = {"tool-parser-plugin": "tool-call-parser", "reasoning-parser-plugin": "reasoning-parser"}


def settle_plugins(served: Served, reading: Reading) -> None:
    """Take out each plugin that does not have the parser's name, so that the target's own registry judges that name."""
    for flag, naming in _PLUGINS.items():
        path, name = served.args.get(flag), served.args.get(naming)
        if not (path and name):
            continue
        file = reading.read(str(path), served.server.command.folder, served.place)
        if file is None:
            what = f"the parser {name}. Its plugin {path} is not here"
            remedy = "Put the plugin at that path, or check the script without the plugin and the parser."
            reading.gaps.append(Gap(what, where=served.where(flag), remedy=remedy))
        elif not re.search(rf"""["']{re.escape(str(name))}["']""", file.text):
            del served.args[flag]
