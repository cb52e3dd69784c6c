"""The process's standard output and standard error, made to report a failed write in one way."""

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
            if self.fileno() == _STDERR:  # there is nowhere left to say so, and the status still holds
                return memoryview(data).nbytes
            if isinstance(error, BrokenPipeError):
                raise
            raise InputError(
                f"cannot write to standard output: {error.strerror}. The output is incomplete; free some "
                "space, or send it elsewhere."
            ) from None


def guard_streams() -> bool:
    """Whether standard output is open. From here on, a write to it that fails raises InputError."""
    is_open = sys.stdout is not None
    sys.stdout, sys.stderr = _guarded(sys.stdout, _STDOUT), _guarded(sys.stderr, _STDERR)
    return is_open


def _guarded(stream: TextIO | None, descriptor: int) -> TextIO:
    """Always buffered, since Python's unbuffered text drops what a short write leaves over."""
    if stream is None:
        _discard(descriptor)  # or else the next file to be opened would take its number
    elif stream.isatty():  # which on Windows is no plain file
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
