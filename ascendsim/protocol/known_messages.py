"""An exception's type and frames say whose fault it is. Where they cannot, its text must, and the pattern is here.

Each pattern has a real message, which a test holds against it.
"""

import re
from typing import NamedTuple


class Message(NamedTuple):
    """This is a pattern, with a real message that it must match."""

    pattern: str
    example: str

    def found_in(self, text: object) -> re.Match[str] | None:
        return re.search(self.pattern, str(text))


# Python raises this in the caller's frame, and does not say whose function was called.
WRONG_ARGUMENTS = Message(r"^([\w.<>]+)\(\) (got|takes|missing)", "Event.wait() got an unexpected keyword argument 'x'")
# A library that rejects one of our objects shows it only in its text.
NAMES_A_STAND_IN = Message(
    r"['<]ascendsim\.guest\.", "expected a stream, not <ascendsim.guest.torch_backend.streams.Stream object>"
)
# torch raises this from C++. torch_npu allows the move.
MOVES_PARAMETER_DATA = Message(
    r"variable\.set_data\(tensor\)",
    "Attempted to call `variable.set_data(tensor)`, but `variable` and `tensor` have incompatible tensor type.",
)
# torch raises a plain RuntimeError where Python would raise a MemoryError.
NO_HOST_MEMORY = Message(
    "DefaultCPUAllocator: can't allocate memory",
    "err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 39936065536 bytes.",
)
# The target looks for a package or a library in many ways, and then raises any type.
ASKS_TO_INSTALL = Message(
    r"(^|\. )Install |\b([Pp]lease|or|and|pip) install |is not installed|[Uu]nable to load |\blib\w+\.so\b|set_env\.sh",
    "Please install mooncake by following the instructions",
)
# This is the body of an HTTP answer, which has no frames.
REJECTS_GREEDY_REQUESTS = Message("temperature", "temperature must be greater than 0")
