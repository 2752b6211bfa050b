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
_REPEATED = {"scores", "reference", "against"}
_PYTHON_ONLY = {"template", "by_group"}
_OF_EACH_MODEL = "A model's scores for each class: A,B or cat=A,dog=B. Give it once for each model."


class Flag(NamedTuple):
    """The flag of one argument."""

    name: str
    kind: object
    option: Option
    panel: str | None = None

    @property
    def parameter(self) -> help.HelpOption:
        """A flag that is not given is None, False or an empty tuple."""
        option, plain = self.option, (bool, int, float)
        kind: type = next((each for each in plain if self.kind in (each, each | None)), str)
        metavar = option.metavar or "|".join(choices_of(self.kind)) or ("N" if kind is int else "X")
        return help.HelpOption(
            options.flag_of(self.name),
            None if kind is bool else metavar,
            option.help,
            self.panel,
            argument=self.name,
            type=str if option.repeated else kind,
            multiple=bool(option.repeated),
        )

    def argument(self, given: object) -> object:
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
    hints, shared = get_type_hints(question), declared(options.QuestionOptions)
    described = re.findall(r"^    (\w+): (.*(?:\n     +.*)*)", inspect.getdoc(question) or "", re.M)
    for name, words in described[1:]:
        if name in hints and name not in {*shared, *_PYTHON_ONLY, *without}:
            repeated = list if name in _REPEATED else None
            option = Option(" ".join(words.split()), _METAVARS.get(name, ""), repeated=repeated)
            yield Flag(name, hints[name], option)
    for panel in _PANELS:
        for name, (kind, option) in declared(panel).items():
            if name == "class_scores" and "against" in hints:  # Once for each model.
                option = replace(option, help=_OF_EACH_MODEL, repeated=_for_each_model)
            if option.flag is not None and name not in without:
                yield Flag(name, kind, option, panel.__doc__)
