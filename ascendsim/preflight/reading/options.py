"""This module splits the options off a command such as `ssh`, `docker run` or `tmux`."""

import re
from collections.abc import Sequence

from ascendsim.preflight.reading.shell.unknowns import VANISHES, is_unknown


class Options(list[tuple[str, str]]):
    """Each option is a name without its dashes, and a value. That of a switch is "true"."""

    def every(self, *names: str) -> list[str]:
        return [value for name, value in self if name in names]

    def last(self, *names: str) -> str:
        return "".join(self.every(*names)[-1:])


def split_options(words: Sequence[str], start: int, letters: str, switches: re.Pattern[str]) -> tuple[Options, int]:
    """Return the options from word `start` on, and the index of the first word that follows them.

    The `letters` take a value, and so does each long option but the `switches`. A word that cannot be known, and that
    an option follows, stands for more options. They are kept under "?".
    """
    options, index = Options(), start
    while index < len(words):
        word, following = words[index], "".join(words[index + 1 : index + 2])
        name, equals, value = word[2:].partition("=")
        if word.startswith(VANISHES) or (is_unknown(word[:1]) and following.startswith("-")):
            options.append(("?", word))
        elif not word.startswith("-"):
            break
        elif word.startswith("--") and name and not equals and not switches.fullmatch(name):
            options.append((name, following))
            index += 1
        elif word.startswith("--"):
            options.append((name or "--", value if equals else "true"))
        else:
            for position, letter in enumerate(word[1:], 2):
                attached = word[position:].removeprefix("=")
                options.append((letter, (attached or following) if letter in letters else "true"))
                if letter in letters:
                    index += not attached
                    break
        index += 1
    return options, index
