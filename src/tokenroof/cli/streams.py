"""The process's standard output and standard error, wrapped so that failed writes are handled alike."""

import io
import os
import select
import sys
from typing import TYPE_CHECKING, TextIO

from tokenroof.base.errors import InputError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT, _STDERR = 1, 2


class _Stream(io.FileIO):
    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            written: int | None
            while (written := super().write(data)) is None:  # a full pipe that its owner made non-blocking
                select.select([], [self], [])
            return written
        except OSError as error:
            # Python flushes once more at exit, and would report the same error with a status of its own.
            _discard(self.fileno())
            if self.fileno() == _STDERR:  # there is nowhere left to report the error
                return memoryview(data).nbytes
            if isinstance(error, BrokenPipeError):
                raise
            raise InputError(
                f"cannot write to standard output: {error.strerror}. The output is incomplete; free some "
                "space, or send it elsewhere."
            ) from None


def guard_streams() -> bool:
    """Returns whether standard output is open. From now on, a failed write to it raises InputError."""
    is_open = sys.stdout is not None
    sys.stdout, sys.stderr = _guarded(sys.stdout, _STDOUT), _guarded(sys.stderr, _STDERR)
    return is_open


def _guarded(stream: TextIO | None, descriptor: int) -> TextIO:
    """The stream is always buffered, because an unbuffered one loses the rest of a partial write."""
    if stream is None:
        _discard(descriptor)  # or else the next file to be opened would take its number
    elif stream.isatty():  # on Windows a terminal is not a plain file
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(_Stream(descriptor, "w", closefd=False)),
        encoding=stream.encoding if stream else "utf-8",
        errors="backslashreplace",
        line_buffering=descriptor == _STDERR,
    )


def _discard(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)
