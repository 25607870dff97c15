"""Standard output and error while a command runs. Whoever writes to them, only plain text gets out."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from faceveil._runtime.paths import concealed, content_kind, stand_in
from faceveil._runtime.text import shown
from faceveil.errors import StorageError


@contextmanager
def plain_streams(arguments: Sequence[str]) -> Iterator[None]:
    """Standard error also drops whatever looks like a secret, and any of the `arguments` that looks like content."""

    def without_secrets(text: str) -> str:
        for word in arguments:
            value = word.partition("=")[2] if word.startswith("--") and word[2:3].isalpha() else word
            for spelling in (shown(value), repr(value)[1:-1]):
                if spelling in text and (kind := content_kind(value)) and not os.path.lexists(value):
                    text = text.replace(spelling, stand_in(kind))
        return concealed(text)

    results, notes = _PlainStream(sys.stdout, str, vital=True), _PlainStream(sys.stderr, without_secrets, vital=False)
    with redirect_stdout(results), redirect_stderr(notes):
        yield


class _PlainStream(io.TextIOBase):
    """It claims to be no terminal, so that nobody sends it colours. A progress bar draws on `__wrapped__`."""

    def __init__(self, stream: TextIO | None, censor: Callable[[str], str], *, vital: bool) -> None:
        self.__wrapped__ = stream or io.StringIO()
        self._censor, self._vital = censor, vital
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def fileno(self) -> int:
        return self.__wrapped__.fileno()

    def write(self, text: str) -> int:
        plain = self._censor("\n".join(map(shown, text.split("\n"))))
        try:
            print(plain, end="", file=self.__wrapped__, flush=True)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())  # or Python would fail again as it exits
            # A reader that has left wants no more, and the command's own exit code still holds.
            if self._vital and not isinstance(error, BrokenPipeError):
                raise StorageError(
                    f"Cannot print the result: {error.strerror}. Any change was made. Check where the output goes."
                ) from None
        return len(text)
