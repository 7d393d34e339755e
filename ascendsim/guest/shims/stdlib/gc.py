"""The virtual `gc` does not let the target unfreeze what the fork server froze.

vLLM freezes and unfreezes its heap around graph capture. Collecting the server's millions of objects takes seconds,
and makes each fork copy every page that they are on.
"""

import gc

from ascendsim.guest.instrument import imports


def install() -> None:
    imports.provide(gc, freeze=lambda: None, unfreeze=lambda: None)
