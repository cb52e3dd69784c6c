"""The explorer: a page on this machine that calls the same functions as the command line."""

from collections.abc import Callable
from typing import Any

from tokenroof.api.commands import DEFAULT_PORT
from tokenroof.api.invocation import Invocation
from tokenroof.api.paths import File
from tokenroof.base.errors import InputError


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

    It serves on 127.0.0.1 until Ctrl-C, and port 0 picks a free one. The page starts with any options of
    `estimate` that are given. `ready` is called with the address; by default it prints the address.
    """
    try:
        from tokenroof.web import routes, server
    except ModuleNotFoundError as error:
        raise InputError(f"ui needs {error.name}; install tokenroof with its extra: '.[web]'.") from None

    call = Invocation("estimate", {"model": model, **options}, scenario, save, None)
    app = routes.explorer(call.saved)
    with server.listener_on(port) as listener:
        call.save()
        server.serve(app, listener, ready)
