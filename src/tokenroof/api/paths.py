"""The files that a call names. Outputs are checked before the work starts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tokenroof.base.errors import InputError
from tokenroof.base.files import check_destination, exists, files_read
from tokenroof.scenario.scenario import Scenario

if TYPE_CHECKING:
    import polars as pl

File = str | os.PathLike[str]

_TABLES = ("trace", "points", "results")


def path_or_frame(given: "File | pl.DataFrame") -> "Path | pl.DataFrame":
    return Path(given) if isinstance(given, str | os.PathLike) else given


def refuse_saving_frame(frame: "pl.DataFrame | None", save: File | None) -> None:
    if frame is not None and save is not None:
        raise InputError("a scenario file cannot hold a frame; write it to a table file, or drop save.")


def check_outputs(scenario: Scenario, outputs: Sequence[File], inputs: Iterable[object] = ()) -> None:
    """Checks that each output can be written, and would not overwrite another output or an input.

    The inputs are `inputs`, every file that the scenario names, and every file that has been read so far.
    """
    for place, output in enumerate(outputs):
        check_destination(output)
        if os.path.realpath(output) in map(os.path.realpath, outputs[:place]):
            raise InputError(f"{output} is also another output of this command; name another file to write.")
    if existing := [Path(output) for output in outputs if exists(Path(output))]:
        given = [each for each in inputs if isinstance(each, str | os.PathLike)]
        named = [Path(each) for each in {*given, *_texts(scenario.given())} if exists(Path(each))]
        # A checkpoint's weights are inputs too, though only their headers are read.
        weights = [file for each in named if each.is_dir() for file in each.glob("*.safetensors*")]
        tables = {Path(path): name for name, path in scenario.given().items() if name in _TABLES}
        for source in filter(exists, (*named, *weights, *files_read())):
            for output in filter(source.samefile, existing):
                content = tables.get(source, "input of this command")
                raise InputError(f"{output} holds the {content}; name another file to write.")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and "\0" not in value:
        yield from map(os.path.expanduser, {value, *(each.strip() for each in value.split(","))})
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
