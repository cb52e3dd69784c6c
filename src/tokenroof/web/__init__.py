"""The explorer: a page on this machine that asks the same functions as the command line."""

from collections.abc import Callable
from typing import Any

from tokenroof.api.paths import File
from tokenroof.api.questions import question_for, save_if_asked
from tokenroof.base.errors import InputError

DEFAULT_PORT = 8765  # not 8000, where vLLM listens


def _announce(address: str) -> None:
    print(f"The explorer is at {address} (Ctrl-C stops it)", flush=True)


def ui(
    model: File | None = None,
    *,
    port: int = DEFAULT_PORT,
    scenario: File | None = None,
    save: File | None = None,
    ready: Callable[[str], None] = _announce,
    **options: Any,
) -> None:
    """Explore in a browser: drag the load and the hardware, compare scenarios, and run the other commands.

    It serves on 127.0.0.1 until Ctrl-C, and port 0 picks a free one. The page opens on the options of
    `estimate` that are given. `ready` is told the address, in place of printing it.
    """
    try:
        from tokenroof.web import routes, server
    except ModuleNotFoundError as error:
        raise InputError(f"ui needs {error.name}; install tokenroof with its extra: '.[web]'.") from None

    opening = question_for("estimate", {"model": model, **options}, scenario)
    app = routes.explorer(opening)
    with server.listener_on(port) as listener:
        save_if_asked(opening, save)
        server.serve(app, listener, ready)
