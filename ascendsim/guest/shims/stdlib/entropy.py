"""This module seeds everything that a process draws on for randomness. This covers `uuid` and `secrets` too."""

import os
import random

import numpy as np


def seed(text: str) -> None:
    source = random.Random(f"{text}/urandom")
    os.urandom = random._urandom = source.randbytes  # type: ignore[attr-defined]
    random.seed(text)  # CPython reseeds it from the system in every fork
    np.random.seed(source.getrandbits(32))
