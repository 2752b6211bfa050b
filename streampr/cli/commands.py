"""The commands. Each is imported and built only when it is used, for a quick start."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import click

import streampr
from streampr.cli.help import EXAMPLES, Command
from streampr.cli.questions import command_for, print_check, print_result

_QUESTIONS = {
    "eval": ("evaluate", ("scores",)),
    "threshold": ("choose_threshold", ("query",)),
    "compare": ("compare", ("score",)),
    "check": ("check", ()),
    "mistakes": ("mistakes", ("score",)),
    "estimate": ("estimate", ("query",)),
    "diagnose": ("diagnose", ("query",)),
}
"""Each command's call, and the options that it has no flag for."""


class Program(click.Group):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands: Any = _Commands()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In their own order, not in that of the alphabet.


class _Commands(Mapping[str, Command]):
    def __getitem__(self, name: str) -> Command:
        if name in _QUESTIONS:
            call, without = _QUESTIONS[name]
            show = print_check if name == "check" else print_result
            return command_for(name, getattr(streampr, call), without, show)
        if name not in EXAMPLES:
            raise KeyError(name)
        command: Command = getattr(import_module(f"streampr.cli.{name}"), name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(EXAMPLES)

    def __len__(self) -> int:
        return len(EXAMPLES)
