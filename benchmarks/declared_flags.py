"""This script lists the flags of a target's own parser, as JSON: `declared_flags.py PACKAGE FOLDER...`."""

import json
import os
import sys

from plain_import import import_target

if __name__ == "__main__":
    import_target(*sys.argv[1:])
    from ascendsim.guest.compat.arguments import parser
    from ascendsim.guest.instrument import locations

    locations.add_target([sys.argv[1], *sys.modules["vllm"].__path__])
    flags = {
        next(word for word in action.option_strings if word.startswith("--")): {
            "default": bool(action.default) if action.nargs == 0 else action.default,
            "choices": list(action.choices or ()) or (action.metavar if isinstance(action.metavar, str) else None),
        }
        for action in parser()._actions
        if action.option_strings and action.dest != "help"
    }
    print("\n" + json.dumps(flags, default=lambda value: None), flush=True)
    os._exit(0)
