"""The Markdown tables of all flags, made from the table of commands."""

from collections import Counter, defaultdict

from tokenroof.api.commands import COMMANDS
from tokenroof.api.flags import JSON, option_flag
from tokenroof.scenario.options.traffic import FILE_ONLY
from tokenroof.scenario.parsers import spelt
from tokenroof.scenario.scenario import Scenario


def flag_tables():
    """One table for each group of flags, under a line that names the commands that take the group."""
    groups = defaultdict(lambda: defaultdict(dict))  # each command's flag, by group and flag name
    for command in COMMANDS.values():
        for flag in command.flags:
            if flag is not command.argument:
                groups[flag.group][flag.name][command.name] = flag
    titles = sorted(groups, key=lambda title: title == JSON.group)
    keys = (f"- `{name}`: {option_flag(name).help}\n" for name in FILE_ONLY)
    file_only = (
        f"These have no flags. Give them to `simulate` in a scenario file or from Python.\n\n{''.join(keys)}"
    )
    return "\n".join((*(_table(title, groups[title]) for title in titles), file_only))


def _table(title, flags):
    [(usual, _)] = Counter(map(tuple, flags.values())).most_common(1)
    rows = "".join(_row(name, by_command, usual) for name, by_command in flags.items())
    header = "| flag | aliases | default | meaning |\n|---|---|---|---|\n"
    return f"### {title} flags\n\nTaken by {_listed(usual)}.\n\n{header}{rows}"


def _row(name, by_command, usual):
    """The row also says where its commands differ from the group's, and where its meaning differs."""
    flag = option_flag(name) if name in Scenario.model_fields else next(iter(by_command.values()))
    meaning, _, default = flag.help.partition(" Default: ")
    other_meanings = defaultdict(list)
    for command, variant in by_command.items():
        if variant.help != flag.help:
            other_meanings[variant.help].append(command)
    notes = [f"In {_listed(commands)}: {text}" for text, commands in other_meanings.items()]
    added = [command for command in by_command if command not in usual]
    missing = [command for command in usual if command not in by_command]
    if len(by_command) < len(added) + len(missing):
        notes.append(f"Only for {_listed(by_command)}.")
    else:
        notes += [
            f"{words} {_listed(names)}."
            for words, names in (("Also for", added), ("Not for", missing))
            if names
        ]
    aliases = _listed(map(spelt, flag.aliases))
    return f"| `{flag.usage}` | {aliases} | {default.removesuffix('.')} | {' '.join((meaning, *notes))} |\n"


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)
