"""`vllm serve`, given its flags as JSON. What it rejects on purpose is told from what breaks."""

import argparse
import importlib
import json
import shlex
import sys
from typing import Any

from ascendsim.guest import arguments, blame, this
from ascendsim.guest.wrapping import after
from ascendsim_backend.probe import attach, import_hooks, sockets


def _serve(args: dict[str, Any]) -> None:
    def configured(_: object) -> None:
        if blame.configuring and not args.get("headless"):
            # vLLM binds with SO_REUSEPORT, so a clash does not stop it: the two servers then share the requests.
            sockets.opened("HTTP", "bind", f"tcp://{args['host']}:{args['port']}", None)
        blame.configuring = False

    attach.attach()
    import_hooks.after(
        "vllm.engine.arg_utils", lambda module: after(module.EngineArgs, "create_engine_config", configured)
    )
    argparse.ArgumentParser.error = lambda parser, message: arguments.refuse(message)  # type: ignore[assignment]
    blame.configuring = True
    main = importlib.import_module("vllm.entrypoints.cli.main").main
    sys.argv = ["vllm", "serve", this.spec.run.model_folder, *arguments.words(args)]
    print("$", shlex.join(sys.argv))
    main()


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
