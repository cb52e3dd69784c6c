"""What every command does around its own work: its question, the checks of its outputs, its files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tokenroof.api.paths import File, check_outputs
from tokenroof.api.questions import own_question, question_for, unused_keys
from tokenroof.base.errors import InputError
from tokenroof.base.results import Result, attach
from tokenroof.deploy.library import Library
from tokenroof.report.origins import Call
from tokenroof.scenario.scenario import save_scenario

Answer = TypeVar("Answer", bound=Result)


class Invocation:
    """`outputs` and `inputs` are the command's own files, besides those that its options name."""

    def __init__(
        self,
        command: str,
        options: Mapping[str, Any],
        scenario: File | None,
        save: File | None,
        html: File | None,
        *,
        outputs: Sequence[File | None] = (),
        inputs: Sequence[object] = (),
    ) -> None:
        self.saved = question_for(command, options, scenario)  # with the keys of other commands too
        self.question = own_question(command, self.saved)
        self.library = Library()
        self._unused = unused_keys(command, self.saved)
        self._save, self._html, self._inputs = save, html, inputs
        self._outputs = [each for each in (*outputs, save, html) if each is not None]
        self.check_outputs()
        if html is not None and Path(html).suffix.lower() in (".json", ".toml") and Path(html).exists():
            raise InputError(f"{html} exists and is not a page; name another file, such as report.html.")

    def check_outputs(self) -> None:
        """Again before the first write, since the work reads the files that other files lead to."""
        check_outputs(self.saved, self._outputs, self._inputs)

    def finish(self, result: Answer, inputs: Mapping[str, object] | None = None) -> Answer:
        """Names the unused keys, saves the scenario and writes the page, which lists `inputs` first."""
        if self._unused:
            result = _warned(result, self._unused)
        self.check_outputs()
        if self._save is not None:
            save_scenario(self.saved, Path(self._save))
        attach(result, Call(self.question, self.library))
        if self._html is not None:
            from tokenroof.report.pages import write_page
            from tokenroof.report.views import view_of

            write_page(view_of(result), {**(inputs or {}), **self.question.given()}, Path(self._html))
        return result

    def skip_saving(self) -> None:
        self._save = None


def _warned(result: Answer, warning: str) -> Answer:
    for field in ("warnings", "notes"):
        if hasattr(result, field):
            return replace(result, **{field: [warning, *getattr(result, field)]})
    raise InputError(f"{warning} To list the catalog, drop --scenario.")
