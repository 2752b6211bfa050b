"""The commands. Each is imported and built only when it is used, for a quick start."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import click

import streampr
from streampr.cli.help import EXAMPLES, Command
from streampr.cli.questions import command_for, print_check, print_result


class _QuestionCommand(NamedTuple):
    """A command that calls one function of the library."""

    function: str
    """The function's name in the package `streampr`."""
    without: tuple[str, ...] = ()
    """The function's arguments that get no flag, or no flag of the usual kind."""


_QUESTIONS = {
    "eval": _QuestionCommand("evaluate", without=("scores",)),
    "threshold": _QuestionCommand("choose_threshold", without=("query",)),
    "compare": _QuestionCommand("compare", without=("score",)),
    "check": _QuestionCommand("check"),
    "mistakes": _QuestionCommand("mistakes", without=("score",)),
    "estimate": _QuestionCommand("estimate", without=("query",)),
    "diagnose": _QuestionCommand("diagnose", without=("query",)),
}


class Program(click.Group):
    """The group of all commands."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands: Any = _Commands()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In their own order, not in that of the alphabet.


class _Commands(Mapping[str, Command]):
    """Builds each command when it is looked up. One that is no question has its own module."""

    def __getitem__(self, name: str) -> Command:
        if name in _QUESTIONS:
            question = _QUESTIONS[name]
            show = print_check if name == "check" else print_result
            return command_for(name, getattr(streampr, question.function), question.without, show)
        if name not in EXAMPLES:
            raise KeyError(name)
        command: Command = getattr(import_module(f"streampr.cli.{name}"), name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(EXAMPLES)

    def __len__(self) -> int:
        return len(EXAMPLES)
