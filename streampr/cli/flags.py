"""A question's arguments as flags. Their names, types and help all come from the library."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple, get_type_hints

from streampr import options
from streampr.cli import help
from streampr.options import Option, choices_of, declared

_PANELS = (
    options.OutputOptions,
    options.ColumnOptions,
    options.RowOptions,
    options.JoinOptions,
    options.FileOptions,
    options.ResourceOptions,
)
"""The options that all questions share. Each class is a heading of `--help`, in this order."""
_METAVARS = {
    "thresholds": "LIST",
    "at_k": "LIST",
    "against": "LOG",
    "confidence": "LEVEL",
    "curve": "FILE",
    "save": "FILE",
    "decision": "FILE",
    "max_fpr": "RATE",
    "baseline": "STATE",
    "reference": "LOG|STATE",
    "recent": "TIME",
    "suspected_since": "TIME",
    "scores": "COLUMN",
    "max_flagged": "N",
    "prevalence": "SHARE",
    "second_opinion": "COLUMN",
    "output": "FILE",
}
"""What `--help` shows for the value of a question's own argument."""
_REPEATED = {"scores", "reference", "against"}
"""The arguments that take a list, and whose flag may be given several times."""
_DESCRIBED_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n     +.*)*)", re.MULTILINE)
"""Matches an entry under a docstring's "Args:". Its groups are the name and the description."""
_PYTHON_ONLY = {"template", "by_group"}
_OF_EACH_MODEL = "A model's scores for each class: A,B or cat=A,dog=B. Give it once for each model."


class Flag(NamedTuple):
    """The flag of one argument."""

    name: str
    kind: object
    """The argument's type annotation."""
    option: Option
    panel: str | None = None

    @property
    def parameter(self) -> help.HelpOption:
        """The flag for Click. If it is not given, its value is None, False or an empty tuple."""
        return help.HelpOption(
            options.flag_of(self.name),
            self._metavar,
            self.option.help,
            self.panel,
            argument=self.name,
            type=str if self.option.repeated else self._value_type,
            multiple=bool(self.option.repeated),
        )

    @property
    def _value_type(self) -> type:
        """The type that Click converts the value to. The library parses any other from text."""
        for value_type in (bool, int, float):
            if self.kind in (value_type, value_type | None):
                return value_type
        return str

    @property
    def _metavar(self) -> str | None:
        """What `--help` shows for the value, or None if the flag takes no value."""
        if self._value_type is bool:
            return None
        if self.option.metavar:
            return self.option.metavar
        if choices := choices_of(self.kind):
            return "|".join(choices)
        return "N" if self._value_type is int else "X"

    def argument(self, given: object) -> object:
        """Return the library's argument, for a flag that was given with this value."""
        if self.kind is bool:
            return not self.option.default
        if self.option.repeated and isinstance(given, tuple):
            return self.option.repeated(list(given))
        return given


def _for_each_model(given: list[str]) -> list[object]:
    """Each text is one model's columns, even if it names only one column of lists."""
    return [text if "," in text else [text] for text in given]


def flags_of(question: Callable[..., object], without: Collection[str]) -> Iterator[Flag]:
    """Yield a question's own flags, and then those that all questions share."""
    hints = get_type_hints(question)
    left_out = {*declared(options.QuestionOptions), *_PYTHON_ONLY, *without}
    described = _DESCRIBED_ARGUMENT.findall(inspect.getdoc(question) or "")
    for name, description in described[1:]:  # The first argument is the log.
        if name in hints and name not in left_out:
            in_one_line = " ".join(description.split())
            repeated = list if name in _REPEATED else None
            option = Option(in_one_line, _METAVARS.get(name, ""), repeated=repeated)
            yield Flag(name, hints[name], option)

    for panel in _PANELS:
        for name, (kind, option) in declared(panel).items():
            if name == "class_scores" and "against" in hints:  # Once for each model.
                option = replace(option, help=_OF_EACH_MODEL, repeated=_for_each_model)
            if option.flag is not None and name not in without:
                yield Flag(name, kind, option, panel.__doc__)
