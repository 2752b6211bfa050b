"""The commands. Each is imported and built only when it is used, for a quick start."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

import streampr
from streampr.cli.help import EXAMPLES, Command, without_types

_OF_CLASSES = "class_scores", "multilabel"
_QUESTIONS = {
    "eval": ("evaluate", ()),
    "threshold": ("choose_threshold", _OF_CLASSES),
    "compare": ("compare", ("score", *_OF_CLASSES)),
    "check": ("check", _OF_CLASSES),
    "estimate": ("estimate", _OF_CLASSES),
    "diagnose": ("diagnose", _OF_CLASSES),
}
"""Each command's call, and the options that it has no flag for."""


class Program(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands: Any = _Commands()

    def get_params(self, ctx: Any) -> list[Any]:
        return without_types(super().get_params(ctx))


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        app, epilog = (
            typer.Typer(add_completion=False),
            f"Example: streampr {name} {EXAMPLES[name]}",
        )
        app.command(name, cls=Command, epilog=epilog)(_function_of(name))
        return typer.main.get_command(app)

    def __iter__(self) -> Iterator[str]:
        return iter(EXAMPLES)

    def __len__(self) -> int:
        return len(EXAMPLES)


def _function_of(name: str) -> Callable[..., None]:
    if name not in _QUESTIONS:
        function: Callable[..., None] = getattr(import_module(f"streampr.cli.{name}"), name)
        return function
    from streampr.cli.questions import command_for

    call, without = _QUESTIONS[name]
    return command_for(getattr(streampr, call), without)
