"""Examples and tests download vLLM's stock pictures. No model looks at them here, so any picture serves."""

import os
import random
from pathlib import Path
from typing import Any

from ascendsim.guest.instrument import import_hooks
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.program import made_up
from ascendsim.protocol.messages import IMAGE_PIXELS


def _get_picture(download: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
    from PIL import Image

    if not filename.endswith((".jpg", ".png")):
        return download(filename, *args, **kwargs)
    made_up.note("lacked", f"the real picture {filename}")
    file = Path(run_spec().folder, f"{os.getpid()}-{filename}")
    pixels = random.Random(filename).randbytes(8 * 8 * 3)
    Image.frombytes("RGB", (8, 8), pixels).resize((IMAGE_PIXELS, IMAGE_PIXELS)).save(file)
    return file


def install() -> None:
    import_hooks.after("vllm.assets.image", lambda module: patch(module, "get_vllm_public_assets", _get_picture))
