"""The base class and the helpers for declaring a group of options."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tokenroof.scenario.parsers import TEXT

Text = Annotated[str | None, TEXT]


def option(default: Any, help_text: str) -> Any:
    return Field(default, description=help_text)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)
