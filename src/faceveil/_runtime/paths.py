"""Telling a name from a vector, key or password that was given in its place, so that no message repeats one."""

import os
import re
from functools import cache
from numbers import Number
from pathlib import Path

from faceveil.errors import InputError

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4095

_NUMBER = r"[-+\u2212]?+(?:\d++(?:\.\d*+)?+|\.\d++)(?:[eE][-+]?\d++)?+"
_DECIMAL = r"[-+\u2212]?+\d*+\.\d++(?:[eE][-+]?\d++)?+"
_GAP = r"(?:[\s,;|\[\]()\"]|\\n|np\.float\d\d)++"
_BASE64 = "[A-Za-z0-9+/]"

_VECTOR, _ENCODED, _KEY, _TOKEN, _PASSWORD = "a vector", "encoded data", "a key", "a token", "a password"
_LINES, _TOO_LONG, _ADDRESS = "several lines or raw data", "a text too long for a name", "an address"

# These are unmistakable wherever they stand. Path() turns // into /, so none counts on a double slash.
_SECRETS = {
    _KEY: r"\{[^{}]*?\bsecret\W{0,2}:[^{}]*\}?|-----BEGIN [A-Z ]+-----(?s:.*)",
    _TOKEN: r"fv1_[0-9a-f]{12}_[0-9a-f]+",
    _PASSWORD: (
        r"(?<=\w\w:)/++[^\s/:]*+:(?!\*\*\*@|\d+/)\S{0,2048}@"
        r"|(?i:(?<![^\s;?&'\"])(?:ssl|pg)?(?:password|pwd) *= *(?!\*\*\*)(?:'[^']*'|\S+))"
    ),
    _VECTOR: (
        rf"(?<![\d.])(?:{_DECIMAL}(?:{_GAP}{_DECIMAL}){{7}}|{_NUMBER}(?:{_GAP}{_NUMBER}){{23}})(?:{_GAP}{_NUMBER})*+"
    ),
    # Base64 has slashes too, but its letter case jumps about as that of no long path does.
    _ENCODED: rf"(?<!{_BASE64})(?={_BASE64}{{160}})(?>{_BASE64}*?[a-z][A-Z][A-Z0-9+]){{8}}{_BASE64}*+=*",
}
# These could be part of a name, or an id, so they count only as the whole of a text.
_LIKELY_CONTENT = {
    _VECTOR: (
        rf"\s*+(?:[\w.]*(?:rray|tensor)\()?[\[{{(][\s\[]*+{_NUMBER}(?:[\s,;]++{_NUMBER})++[\s,.]*+(?:[\]}})]++\s*)?"
        rf"|\s*+{_DECIMAL}(?:[\s,;|]++{_DECIMAL}){{2,}}+[\s,.]*"
    ),
    _ENCODED: (
        rf"(?:{_BASE64}{{36,}}+|[A-Za-z0-9_-]{{43,}}+)==?|(?:\\x)?[A-Za-z0-9+_-]{{129,}}+"
        r"|b['\"].*\\x.*['\"]|data:[\w/+.-]*[;,].*"
    ),
    _PASSWORD: r"[A-Za-z][\w.-]++:(?!//)[^\s@]++@[\w.-]++(?::\d+(?:/.*)?|/\w+)",
    _LINES: r"(?s:.*[\0\n].*)",
}
_URL = r"\s*(?:[A-Za-z][A-Za-z0-9+.-]++:)+/|(?:host|hostaddr|dbname)=\S+\s+\w+="

_ADVICE = {
    _VECTOR: "Save the vector in a file, such as probe.json, and name that file.",
    _TOKEN: "A token goes in FACEVEIL_TOKEN or --token (token= in Python).",
    _PASSWORD: "A database's URL goes in FACEVEIL_VAULT or --vault (vault= in Python); export a table to a file first.",
    _ADDRESS: "Download or export the data, and name the file. A vault's URL goes in --vault (vault= in Python).",
}
_USUAL_ADVICE = "Give the name of a file or folder, and not its content."

_pattern = cache(re.compile)  # compiled on first use, so that a command does not pay for those it never needs


def file_path(value: object, what: str) -> Path:
    """`value` as a path, unless it is plainly something else. `what` follows "the" in the error, as "profile" can."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise InputError(f"Expected a path for the {what}, not {type(text).__name__}. {_USUAL_ADVICE}")
    # What exists is a name, however odd, and so is an existing folder's part in a new file's path.
    if _unlike_a_path(text) and (kind := _unlike_a_path(_missing_part(text))):
        advice = _ADVICE.get(kind, _USUAL_ADVICE)
        raise InputError(f"Expected a path for the {what}, but got what looks like {kind}. {advice}")
    return Path(text)


def secret_kind(text: str) -> str | None:
    """What `text` unmistakably holds that must never be shown, such as "a token"."""
    if len(text) < 10 or not re.search(r"[:=,;|\s]|fv1_|.{160}", text):  # spares most names the patterns
        return None
    return next((kind for kind, form in _SECRETS.items() if _pattern(form).search(text)), None)


def content_kind(text: str) -> str | None:
    """Like `secret_kind`, and also what is more likely to be content than a name."""
    if re.fullmatch(r"[\w./-]{0,128}", text) and "fv1_" not in text:  # spares most names the patterns
        return None
    likely = (kind for kind, form in _LIKELY_CONTENT.items() if _pattern(form).fullmatch(text))
    return secret_kind(text) or next(likely, None)


def stand_in(kind: str) -> str:
    return f"({kind}, not shown)"


def concealed(text: str) -> str:
    """A message without the vectors, keys, tokens and passwords in it."""
    if secret_kind(text):
        for kind, form in _SECRETS.items():
            text = _pattern(form).sub(stand_in(kind), text)
    return text


def quoted(value: object) -> str:
    """An id or an option's value for an error, in place of `repr`, which would show a vector or a key too."""
    if isinstance(value, str):
        kind = secret_kind(value)
        return stand_in(kind) if kind else repr(str(value))
    return repr(value) if value is None or isinstance(value, Number) else stand_in(type(value).__name__)


def _unlike_a_path(text: str) -> str | None:
    start = text[: _MAX_PATH_BYTES + 1]
    if kind := content_kind(start):
        return kind
    if _pattern(_URL).match(start):
        return _ADDRESS
    longest_name = max((len(name.encode(errors="replace")) for name in Path(start).parts), default=0)
    too_long = longest_name > _MAX_NAME_BYTES or len(start.encode(errors="replace")) > _MAX_PATH_BYTES
    return _TOO_LONG if too_long else None


def _missing_part(text: str) -> str:
    """What follows the longest start of a path that exists."""
    if os.path.lexists(text):
        return ""
    if len(text) > _MAX_PATH_BYTES:
        return text
    path = Path(text)
    return next((str(path.relative_to(folder)) for folder in path.parents if os.path.lexists(folder)), text)
