"""The OpenAPI description of requests and answers, and the choices that the page offers."""

from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, Field

from tokenroof import api
from tokenroof.deploy.workload import FOR_TRACES, SHAPE
from tokenroof.devices.technologies.registry import TECHNOLOGIES
from tokenroof.reasoning.analysis import OF_A_MODEL, OF_RESULTS
from tokenroof.report.views import charts
from tokenroof.report.views.parts import View
from tokenroof.scenario.options.traffic import FleetOptions
from tokenroof.scenario.parsers import written
from tokenroof.scenario.scenario import PATH_OPTIONS, Scenario, group_of
from tokenroof.web.calls import options_of
from tokenroof.web.limits import LONGEST_UPLOAD_NAME, MOST_UPLOAD_BYTES
from tokenroof.workloads.presets import PRESETS

_NAMED_IN_CATALOG = ("model", "hardware", "draft_model", "verifier")
# The options that the form shows only with an upload, or only without it. A trace of lengths alone takes a
# burstiness, and graded samples name their own models and lengths.
_BY_UPLOAD = {
    "trace": {"with": FOR_TRACES, "without": ("workload", *(name for name in SHAPE if name != "burstiness"))},
    "results": {"with": OF_RESULTS, "without": ("model", "output_tokens", *OF_A_MODEL)},
}


class Error(BaseModel):
    error: str = Field(description="One line with the cause and the mend.")


class Uploaded(BaseModel):
    id: str = Field(description="What an option takes in place of the file's path.")


class Answer(BaseModel):
    command_line: str = Field(description="Gives the same result when run in a folder that holds `files`.")
    files: list[str] = Field(description="The names of the files that the command line reads.")
    made_files: dict[str, str] = Field(description="The text of each of `files` that is no upload.")
    result: dict[str, Any] = Field(description="The object that the command prints with --json.")
    view: View = Field(description="What the page draws. Its content may change between versions.")
    comparable: dict[str, Any] | None = Field(None, description="Of an estimate, for the page's Compare tab.")


class JobStatus(BaseModel):
    """Once it is done, it also has the keys of an Answer."""

    id: str
    state: Literal["running", "done", "cancelled"]
    progress: float | None = Field(description="The share that is done, where that is known.")
    command_line: str


def request_body(command: str) -> dict[str, Any]:
    properties = {written(name): _option(name) for name in options_of(command)}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@cache
def _typed_schemas() -> dict[str, dict[str, Any]]:
    return dict(Scenario.model_json_schema()["properties"])


def _option(name: str) -> dict[str, Any]:
    """Any value may also be the text that its flag takes, such as "32K" or "90%"."""
    field, typed = Scenario.model_fields[name], _typed_schemas()[name]
    value = next(each for each in typed.get("anyOf", [typed]) if each.get("type") != "null")
    schema: dict[str, Any] = {"description": field.description, "x-group": group_of(name)}
    if name in PATH_OPTIONS:
        named = "A catalog name or an upload's id." if name in _NAMED_IN_CATALOG else "An upload's id."
        schema |= {"description": named, "x-upload": True}
    if isinstance(field.default, dict | list):
        return schema | {"type": sorted({value["type"], "array", "string"})}
    if field.default is not None:
        schema["default"] = field.default
    if "enum" in value:
        return schema | {"type": "string", "enum": value["enum"]}
    kind = value.get("type", "string")
    return schema | {"type": kind if kind in ("string", "boolean") else [kind, "string"]}


@cache
def catalog() -> dict[str, Any]:
    models: Any = api.models()
    devices: Any = api.hardware()
    return {
        "models": sorted(model.short_name for model in models.models),
        "hardware": [device.name for device in devices.hardware],
        "workloads": {name: preset.keywords for name, preset in PRESETS.items()},
        "technologies": {name: list(each.parameters) for name, each in TECHNOLOGIES.items()},
        "options_by_upload": _BY_UPLOAD,
        "fleet_options": list(FleetOptions.model_fields),
        "chart_controls": charts.CONTROLS,
        "chart_layout": charts.layout(charts.axis(""), charts.axis("")),
        "most_upload_bytes": MOST_UPLOAD_BYTES,
        "longest_upload_name": LONGEST_UPLOAD_NAME,
    }
