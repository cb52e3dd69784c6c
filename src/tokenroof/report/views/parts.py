"""The parts that a view is made of. Text in them is plain, and whatever draws a view keeps it so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Figure:
    """One of the few numbers that a view leads with."""

    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Action:
    """A next step, which the explorer offers as a button. A page leaves it out."""

    label: str
    options: Mapping[str, Any]  # laid over the scenario
    command: str | None = None  # if given, it is run with these options and no others


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]  # the first is the header
    actions: Sequence[Action | None] = ()  # for the rows, from the header on


@dataclass(frozen=True)
class Command:
    """A line to paste into a shell."""

    title: str
    line: str


@dataclass(frozen=True)
class Chart:
    """In plotly's JSON. It reads tags in labels, so users' names in them must pass through `as_text`."""

    title: str
    traces: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    heading: str
    parts: Sequence[str | Table | Command | Chart]  # a string is a paragraph


@dataclass(frozen=True)
class View:
    headline: str  # the answer, in one line
    figures: Sequence[Figure]
    sections: Sequence[Section]
    assumptions: Sequence[str]
    findings: Sequence[str] = ()  # what must be read with the headline
    summary: Sequence[Figure] = ()  # for a phone's bar, with short labels; by default, the first figures
