"""Serves the explorer on the loopback interface until Ctrl-C."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread

import uvicorn
from fastapi import FastAPI

from tokenroof.base.errors import InputError

HOST = "127.0.0.1"
_HIGHEST_PORT = 65_535
_GRACE_S = 2


def listener_on(port: int | str) -> socket.socket:
    text = str(port).strip()
    if not (text.isdecimal() and len(text) <= 5 and int(text) <= _HIGHEST_PORT):
        raise InputError(f"port: {text[:40]!r} is not a whole number from 0 to {_HIGHEST_PORT}; give one.")
    try:
        listener = socket.create_server((HOST, int(text)))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"cannot listen on port {text}: {cause}; give another --port, or 0 for any."
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def running(app: FastAPI, listener: socket.socket) -> Iterator[str]:
    """Yields the address. The server gets its own thread, because a notebook already runs an event loop."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=_GRACE_S))
    address = f"http://{HOST}:{listener.getsockname()[1]}/"
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield address
    finally:
        server.should_exit = True
        thread.join()


def serve(app: FastAPI, listener: socket.socket, ready: Callable[[str], None]) -> None:
    with suppress(KeyboardInterrupt), running(app, listener) as address:
        ready(address)
        while True:
            time.sleep(_GRACE_S)
