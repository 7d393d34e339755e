"""`gc`, except that the target cannot thaw what the fork server froze.

vLLM freezes and unfreezes its heap around graph capture. Collecting the server's millions of objects takes seconds,
and makes each fork copy every page that they are on.
"""

import gc

from ascendsim.guest import imports


def install() -> None:
    imports.provide(gc, freeze=lambda: None, unfreeze=lambda: None)
