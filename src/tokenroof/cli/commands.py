"""The commands. docs/code.md lists what a new one needs."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from operator import methodcaller
from typing import Any

from tokenroof import api, web
from tokenroof.api.questions import OPTIONS
from tokenroof.base.results import Result
from tokenroof.cli.flags import OUTPUT, SHARED_FLAGS, Flag, option_flags
from tokenroof.scenario.options.traffic import FleetOptions
from tokenroof.workloads.presets import PRESETS


@dataclass(frozen=True)
class Command:
    function: Callable[..., Result | None]  # which lends the command its name and its summary
    report: str | None  # the module in `tokenroof.report` whose `lines(result, width)` it prints
    flags: tuple[Flag, ...]  # the first may be given without its name
    json_content: Callable[[Any], dict[str, Any]] = methodcaller("to_dict")

    @property
    def all_flags(self) -> tuple[Flag, ...]:
        """With the shared ones, less any whose name the command uses for a flag of its own."""
        taken = {name for flag in self.flags for name in (flag.name, *flag.aliases)}
        if self.report is None:  # there is no result to draw
            taken.add("html")
        return (*self.flags, *(flag for flag in SHARED_FLAGS if flag.name not in taken))

    @property
    def long_running(self) -> bool:
        """So that it is asked to show its progress."""
        return "progress" in inspect.signature(self.function).parameters


@wraps(api.sweep)
def _sweep(**options: Any) -> Result:
    from tokenroof.report.sweeps import summary

    result = api.sweep(**options)
    return summary(result, options["out"]) if "out" in options else result


def _sweep_json(result: Result) -> dict[str, Any]:
    """The rows come one by one, since as Python objects they take many times the memory of their frame."""
    from tokenroof.steady.sweep import Sweep

    if not isinstance(result, Sweep):
        return result.to_dict()
    return replace(result, frame=result.frame.clear()).to_dict() | {
        "rows": result.frame.iter_rows(named=True)
    }


@wraps(api.calibrate)
def _calibrate(files: Sequence[str] = (), **options: Any) -> Result:
    return api.calibrate(*files, **options)


_OPTION_FLAGS = option_flags()
_STEADY_WORKLOAD = replace(
    _OPTION_FLAGS["workload"],
    help=f"Defaults for the lengths, with a shared prefix as cached tokens: {', '.join(PRESETS)}.",
    group=_OPTION_FLAGS["input_tokens"].group,
)


def _options(command: str, **helps: str) -> tuple[Flag, ...]:
    """`helps` are for options that mean something else to this command. A fleet's tables have no flags."""
    known = _OPTION_FLAGS if "rate" in OPTIONS[command] else _OPTION_FLAGS | {"workload": _STEADY_WORKLOAD}
    flags = (known[name] for name in OPTIONS[command] if name not in FleetOptions.model_fields)
    usual_first = sorted(flags, key=lambda flag: flag.group == "Decoding")
    return tuple(replace(flag, help=helps.get(flag.name, flag.help)) for flag in usual_first)


_EXPLAIN = Flag("explain", "Add each operator's FLOPs, bytes, time, limit and formulas.", OUTPUT, bool)
_OUT = Flag("out", "Write the table to a .csv, .jsonl or .parquet file.", OUTPUT, placeholder="FILE")
_SOURCE = Flag(
    "source", "A model, or a table of points with a column an option.", _OPTION_FLAGS["vary"].group
)
_TABLE = Flag(
    "table", "A table of points with measured_ columns, or a benchmark's result file.", "Measurements"
)
_FILES = Flag(
    "files",
    "Tables of points, or results of vllm bench serve, SGLang, GuideLLM, AIPerf or llama-bench.",
    _TABLE.group,
    list[str],
    "FILE",
)
_PROFILE_OUT = Flag(
    "out",
    "Write the profile, or add to one. Also --save.",
    OUTPUT,
    placeholder="PROFILE.toml",
    aliases=("save",),
)
_REQUESTS_OUT = replace(_OUT, help="Write a row for each request to a .csv, .jsonl or .parquet file.")
_TIMELINE = Flag("timeline", "Write a timeline that Perfetto opens.", OUTPUT, placeholder="FILE.json")
_PLAN_OUT = Flag(
    "save",
    "Write the best plan, with its workload, as a scenario for simulate.",
    OUTPUT,
    placeholder="FILE.toml",
)
_WORKERS = (
    Flag("workers", "Local processes. Default: one for each core.", "Workers", placeholder="N"),
    Flag("cluster", "A Dask scheduler to run on instead.", "Workers", placeholder="ADDRESS"),
)
_PORT = Flag(
    "port", f"On 127.0.0.1; 0 picks a free one. Default: {web.DEFAULT_PORT}.", "Explorer", placeholder="N"
)
_OPENING_MODEL = replace(
    _OPTION_FLAGS["model"], help="A catalog name or a config.json to open on.", group=_PORT.group
)
_CLOSED_LOOP = "Requests in flight in a closed loop, in place of --rate. Also --max-concurrency."
_PLAN = _options(
    "plan",
    hardware="A,B,...: catalog names or files. Default: the whole catalog.",
    weight_dtype="A,B,...: the types to try. Default: the config's. Also --quantization.",
    kv_dtype="A,B,...: the types to try. Default: the checkpoint's. Also --kv-cache-dtype.",
    tp="Devices in a pipeline stage. Default: searched. Also --tensor-parallel-size.",
    pp="Pipeline stages. Default: searched. Also --pipeline-parallel-size.",
    ep="Groups of the tp devices that the experts are spread over. Default: searched.",
    dp_attention="Give each device its own sequences. Default: searched.",
    max_num_seqs="Most sequences in a batch. Default: searched.",
    max_num_batched_tokens="Most tokens in a step. Default: searched.",
    concurrency=_CLOSED_LOOP,
)
_WHATIF = _options(
    "whatif",
    tp="Devices in a stage. Default: the smallest that fits after the change. Also --tensor-parallel-size.",
    vary="NAME=A,B,C: designs to compare, by hardware path, with, hardware or deployment option. Repeatable.",
    ttft_ms="A target for the mean time to the first token.",
    tpot_ms="A target for the mean time for each later token.",
    objective="What --optimize seeks: cost, energy or carbon a token, devices, or traffic. Default: cost.",
    max_devices="A budget of devices, which each design fills with replicas.",
    max_usd_per_hour="A budget of money, likewise.",
    max_kw="A budget of power at TDP, likewise.",
)

COMMANDS = (
    Command(api.models, "model_facts", _options("models")),
    Command(
        api.hardware, "device_facts", tuple(replace(each, group="Hardware") for each in _options("hardware"))
    ),
    Command(api.fit, "fits", _options("fit")),
    Command(api.estimate, "estimates", (*_options("estimate"), _EXPLAIN)),
    Command(_sweep, "sweeps", (_SOURCE, *_options("sweep"), *_WORKERS, _OUT), _sweep_json),
    Command(
        api.simulate,
        "simulations",
        (*_options("simulate", concurrency=_CLOSED_LOOP), _REQUESTS_OUT, _TIMELINE),
    ),
    Command(api.plan, "plans", (*_PLAN, *_WORKERS, _PLAN_OUT)),
    Command(api.whatif, "whatifs", _WHATIF),
    Command(api.reason, "reasonings", _options("reason")),
    Command(api.validate, "validations", (_TABLE, *_options("validate"))),
    Command(_calibrate, "calibrations", (_FILES, *_options("calibrate"), _PROFILE_OUT)),
    Command(web.ui, None, (_OPENING_MODEL, _PORT, *_options("estimate")[1:])),
)
