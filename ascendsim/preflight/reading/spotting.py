"""This module recognises a secret by its name, by its place in a URL or a header, or by its shape."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

# These patterns see a name in lower case, with one underscore between its words.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|authorization|(api|access|private|license)_?key|(api|access|auth|hf)_?token$"
    r"|(^|_)(pwd|pw|auth|bearer|cookies?|jwt|otp|pin|sas|dsn|webhook(_url)?)$|(user|db|redis|ssh|proxy|require)_?pass$"
)
_LIKELY_NAME = re.compile(r"(^|_)(keys?|token|pass|creds?|sig|signature|salt|headers?|ak|sk|pat)$")
_HARMLESS_NAME = re.compile(
    r"_(file|path|dir|name|ref)$|(^|_)(enable|disable|use|allow|allowed|no)_|(quant|activation|cache)_key$"
    r"|(^|_)(per|max|num|first|bos|eos|pad|unk|sep|mask|start|end|image|video|audio|pard|class)_token$|(custom|fusion)\w*_pass$"
)
_SWITCH = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|none|null")
_PLAIN = re.compile(r"(?i)[-+\[ ]*(\d{1,5}(?!\d)[-,.:; \]]*){1,64}([kmgt]i?b?|m?s)?")

_QUOTED = r"""\\?"(?P<double>[^"\n]+?)\\?"|'(?P<single>[^'\n]+)'"""
_NAME = r"(?<![\w.-])(?P<name>[-\w.]{1,100})"
_VALUE = rf"""(?:{_QUOTED}|(?P<bare>[^\s"'`;|&(){{}}\[\]\\]+))"""
_JSON_VALUE = rf"""\[?\s*(?:{_QUOTED}|(?P<bare>\d+))"""
# A setting gives a name a value: in a shell, as a flag, as a default, in JSON, or as a variable in YAML.
_SETTINGS = [
    re.compile(rf"{_NAME}={_VALUE}"),
    re.compile(rf"""(?<![\w-])(?P<name>--[-\w.]{{1,100}})["']?(?:,|\s+-(?=\s))?[\s\\]+(?!--){_VALUE}"""),
    re.compile(rf"\$\{{(?P<name>\w+):?[-=]{_VALUE}"),
    re.compile(rf"""{_NAME}\\?["']\s*:\s*{_JSON_VALUE}"""),
    re.compile(rf"(?<![\w.-])(?P<name>[A-Z][A-Z\d_]{{0,100}})(?::[ \t]+|[ \t]+=[ \t]*|=[ \t]+){_VALUE}"),
    re.compile(rf"""name"?: *["']?(?P<name>\w+)["']?,?\s+"?value"?: *(?:[|>]-?\s+)?{_VALUE}"""),
]
# These forms also occur in prose, and as the `key:` of Kubernetes. So their values are only suspected.
_LOOSE_SETTINGS = [
    re.compile(rf"{_NAME}[ \t]*[:=][ \t]*(?:[|>]-?\s+)?{_VALUE}"),
    re.compile(rf"(?:\bsshpass|\blogin)\b[^\n]{{0,200}}? (?P<name>-p) *{_VALUE}"),
]
_URL = re.compile(r"""(?<![\w+.-])[a-zA-Z][\w+.-]{1,20}:/[^\s"'`]+""")
_USER_INFO = re.compile(r":/+([^/]+|[^/:]*:(?!\d+/).*)@(?!sha256:)")  # A password may hold an unescaped / or @.
_QUERY_VALUE = re.compile(r"[?&#;](?:[\w.%-]+=)?([^&#;]+)")
_LONG_HEX = re.compile(r"(?<=/)[\da-fA-F-]{32,}")
_CREDENTIALS = [
    re.compile(r"""(?<![\w.@:/-])[\w.-]{1,64}:(?!/)([^\s"'`,]{1,200})@(?!sha256:)[a-zA-Z\d]"""),  # user:password@host
    re.compile(r"(?i:\b(?:bearer|authorization:\s*(?:basic|token))) +([\w.~+/=-]+)"),
    re.compile(r"""(?:\s-u|--user)[ =]["']?[a-zA-Z][\w.@-]*:([^\s"']+)"""),
    re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----([^-]+)"),
    re.compile(r"(?<![\w-])(hf_(?=[a-z]*[A-Z\d])[a-zA-Z\d]{8,}|(?:AKIA|ASIA)[A-Z\d]{12,})"),
    re.compile(r"(?<![\w-])((?:sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza)[\w-]{8,}|eyJ[\w-]{8,}\.[\w.-]+)"),
]
_LONG_WORD = re.compile(r"[a-zA-Z\d]{24,}")


def is_plain(value: str) -> bool:
    """Return whether the value is a switch, or is made of short numbers, as a size, a port or an address is."""
    return bool(_SWITCH.fullmatch(value) or _PLAIN.fullmatch(value))


def names_a_secret(name: str, value: str = "any text") -> bool:
    """Return whether the name says that this value is a secret.

    A name such as `key` or `token` has other meanings too, so its value is not secret if it is a short number.
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]+", "_", name).lower()
    if _HARMLESS_NAME.search(words) or _SWITCH.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(words) or (_LIKELY_NAME.search(words) and not is_plain(value)))


def secrets_in(text: str) -> list[Span]:
    """Return where the text has a secret, in order and without overlaps."""
    named = [span for name, span in _settings(text, _SETTINGS) if names_a_secret(name, text[slice(*span)])]
    return _merged([*named, *_credentials(text)])


def without_credentials(url: str) -> str:
    """Return a URL without its user, its password and its query. Return a path as it is."""
    if not _URL.match(url):
        return url
    return re.split("[?#]", _USER_INFO.sub("://", url, count=1))[0]


def suspects_in(text: str) -> list[Span]:
    """Return where the text has a value that may be a secret. That is so for the value of any variable."""
    spans = [span for name, span in _settings(text, _SETTINGS) if re.fullmatch(r"([\w.-]*\.)?\w+", name)]
    for name, span in _settings(text, _LOOSE_SETTINGS):
        if name == "-p" or names_a_secret(name, text[slice(*span)]):
            spans.append(span)
    return spans


def _settings(text: str, patterns: list[re.Pattern[str]]) -> Iterator[tuple[str, Span]]:
    for pattern in patterns:
        position = 0
        while found := pattern.search(text, position):
            start, end = found.span(str(found.lastgroup))
            position = found.end("name")  # A value may hold further settings.
            if text[start] != "$":  # That only refers to a value.
                yield found["name"], (start, end)


def _credentials(text: str) -> Iterator[Span]:
    for url in _URL.finditer(text):
        yield from _in_url(text, *url.span())
    for pattern in _CREDENTIALS:
        yield from (found.span(1) for found in pattern.finditer(text) if not found[1].startswith("$"))
    yield from (found.span() for found in _LONG_WORD.finditer(text) if _looks_random(found[0]))


def _in_url(text: str, start: int, end: int) -> Iterator[Span]:
    if found := _USER_INFO.match(text, text.index(":", start), end):
        yield found.span(1)
        start = found.end()
    if query := re.compile("[?#]").search(text, start, end):
        yield from (each.span(1) for each in _QUERY_VALUE.finditer(text, query.start(), end) if not is_plain(each[1]))
    yield from (each.span() for each in _LONG_HEX.finditer(text, start, end))


def _looks_random(word: str) -> bool:
    """Return whether a long word mixes both cases with digits more than the name of a class does."""
    has_both_cases = word not in (word.lower(), word.upper())
    return has_both_cases and len(re.findall(r"\d+", word)) >= 3


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
