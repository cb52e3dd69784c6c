"""One command line, from its words to its output and exit status."""

import inspect
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError
from cyclopts.exceptions import (
    MissingArgumentError,
    UnknownCommandError,
    UnknownOptionError,
    UnusedCliTokensError,
)

import tokenroof
from tokenroof.base.errors import InputError, unknown_name
from tokenroof.cli.commands import COMMANDS, Command
from tokenroof.cli.flags import receiver
from tokenroof.cli.help_pages import print_group
from tokenroof.cli.hints import flag_hint
from tokenroof.report.console import print_error, print_json, print_report, terminal

ANSWERED, ANSWERED_NO, BAD_INPUT = 0, 1, 2

_BY_NAME = {command.function.__name__: command for command in COMMANDS}
_EXAMPLE = "Try: tokenroof estimate llama-3.3-70b --hardware h100-sxm --concurrency 64"


def run(words: Sequence[str]) -> int:
    try:
        return _answer(words)
    except InputError as error:
        return refuse(str(error))
    except MemoryError:
        return refuse("this machine ran out of memory; ask for fewer points or requests.")


def refuse(message: str) -> int:
    print_error(message)
    return BAD_INPUT


def _answer(words: Sequence[str]) -> int:
    command = _BY_NAME.get(words[0]) if words else None
    app = _app([command] if command else COMMANDS)
    try:
        action, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False, verbose=False)
    except CycloptsError as error:
        raise _explained(error, words, command) from None
    if command is None or action is not app[words[0]].default_command:
        with terminal() as console:  # the action prints help or the version
            action(**bound.arguments | {"console": console})
        return ANSWERED

    given = dict(bound.arguments)
    as_json = given.pop("json", False)
    if command.long_running:
        given["progress"] = True
    if as_json and command.report is None:
        given["ready"] = _print_address
    result = command.function(**given)
    if result is None:
        return ANSWERED
    if as_json:
        print_json(command.json_content(result))
    else:
        print_report(import_module(f"tokenroof.report.{command.report}").lines, result)
    return ANSWERED if getattr(result, "fits", True) else ANSWERED_NO


def _print_address(address: str) -> None:
    print_json({"address": address})


def _app(commands: Sequence[Command]) -> App:
    app = App(
        "tokenroof",
        help=f"{tokenroof.__doc__}\n\n{_EXAMPLE}",
        usage="Usage: tokenroof COMMAND [OPTIONS]",
        help_format="plaintext",
        help_formatter=print_group,
        version=lambda: tokenroof.__version__,
    )
    for place, command in enumerate(commands):
        name, subject = command.function.__name__, command.flags[0]
        app.command(
            receiver(command.all_flags),
            name=name,
            help=(inspect.getdoc(command.function) or "").partition("\n")[0],
            usage=f"Usage: tokenroof {name} [{subject.name.upper()}] [OPTIONS]",
            version_flags=(),
            sort_key=place,
        )
    return app


def _explained(error: CycloptsError, words: Sequence[str], command: Command | None) -> InputError:
    if command is None or isinstance(error, UnknownCommandError):
        return unknown_name("command", words[0], _BY_NAME, "The command comes before its flags.")
    more = f"`tokenroof {words[0]} --help` lists the flags."
    if isinstance(error, UnknownOptionError):
        typed = (error.token.keyword or error.token.value).partition("=")[0]
        return InputError(f"unknown flag {typed[:80]!r}{flag_hint(typed, command.all_flags)}. {more}")
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        return InputError(
            f"{error.unused_tokens[0][:80]!r} belongs to no flag; remove it, or quote a value with spaces."
        )
    if isinstance(error, MissingArgumentError) and error.argument:
        return InputError(f"{error.argument.name} lacks its value; write one after it.")
    return InputError(f"{error} {more}")
