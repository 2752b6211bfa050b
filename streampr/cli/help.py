"""Commands and flags as Click parses them, and as `--help` shows them."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

import click

from streampr.inputs.errors import InputError
from streampr.inputs.numbers import share_of_percentage

EXAMPLES = {
    "eval": "log.csv --label is_fraud --score p --by country --report report.html",
    "threshold": "log.csv --min-precision 0.9",
    "compare": "log.csv --score old --score new --report compare.html",
    "check": "log.csv --min-ap 0.8 --min-positives 100",
    "mistakes": "log.parquet --threshold 0.5 --rows 20 -o worst.csv",
    "estimate": "log.csv --time time --maturity 30d",
    "diagnose": "log.csv --by country,device --time time",
    "sample": "items.parquet --rows 1500 --seed 1 -o to_label.csv",
    "merge": "monday.state tuesday.state -o week.state",
    "monitor": "events.jsonl --maturity 30d --window 14d --step 1d --max-drop 0.05",
}
"""An example of each command. These are all the commands, in the order of `--help`."""
Form = Literal["text", "json", "markdown"]
"""How a command prints its result."""
_FORMS = {
    "json": "Print one JSON object in place of the text.",
    "markdown": "Print Markdown, for a pull request or a CI summary.",
}
_SHARES = {
    "--min-precision",
    "--min-recall",
    "--min-ap",
    "--max-fpr",
    "--auto-precision",
    "--confidence",
    "--prevalence",
    "--negative-rate",
}
"""These take a percentage. A --max-drop of 5% could be meant as 0.05, or as a twentieth of AP."""


def _as_share(given: str | float) -> float:
    share = share_of_percentage(str(given))
    if not math.isnan(share):
        return share
    try:
        return float(given)
    except ValueError:
        # Some versions of Click would drop the message of a ValueError.
        raise click.BadParameter(f"{given!r} is no share. Give one such as 0.9 or 90%.") from None


class HelpOption(click.Option):
    """A flag, which `--help` lists under its `heading`. Without a `metavar` it takes no value."""

    def __init__(
        self, name: str, metavar: str | None, help: str, heading: str | None = None, **settings: Any
    ) -> None:
        names = [name, "-o"] if name == "--output" else [name]
        if "argument" in settings:  # The callback's keyword, where that differs from the flag.
            names.append(settings.pop("argument"))
        if metavar is None:  # Otherwise it is left unset, as False would make a value optional.
            settings["is_flag"] = True
        if name in _SHARES:
            settings["type"] = _as_share
        super().__init__(names, metavar=metavar, help=help, **settings)
        self.heading = heading


class Command(click.Command):
    """A command that takes any number of `paths`, and then flags. It is told its `form`."""

    def __init__(
        self,
        name: str,
        callback: Callable[..., None],
        paths: tuple[str, str],
        flags: Iterable[HelpOption],
        summary: str | None = None,
    ) -> None:
        """`paths` are their name in the usage, in brackets if none is needed, and their help."""
        metavar, paths_help = paths
        summary = summary or inspect.getdoc(callback)
        is_required = not metavar.startswith("[")
        argument = click.Argument(["paths"], metavar=metavar, nargs=-1, required=is_required)
        forms = [HelpOption(f"--{form}", None, text) for form, text in _FORMS.items()]
        super().__init__(
            name,
            callback=partial(_with_form, callback),
            params=[argument, *forms, *flags],
            help=f"{summary}\n\n{metavar.strip('[.]')}: {paths_help}",
            short_help=summary,
            epilog=f"\b\nExample: streampr {name} {EXAMPLES[name]}",
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the flags under their headings."""
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                heading = getattr(parameter, "heading", None) or "Options"
                sections[heading].append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value and is given twice. Click would keep the last."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter in given:
            is_single = not (parameter.multiple or getattr(parameter, "is_flag", False))
            if is_single and given.count(parameter) > 1:
                cause = f"{parameter.opts[0]} is given more than once, and takes one value."
                remedy = "Give it once. A list has commas between its items."
                if parameter.name == "score":
                    remedy = "For several models, use streampr compare."
                raise InputError(cause, remedy)
        return super().parse_args(ctx, args)


def _with_form(callback: Callable[..., None], json: bool, markdown: bool, **flags: object) -> None:
    """Call a command with one `form` in place of the flags --json and --markdown."""
    if json and markdown:
        raise InputError("A result is printed in one form.", "Give either --json or --markdown.")
    form: Form = "text"
    if json:
        form = "json"
    elif markdown:
        form = "markdown"
    callback(form=form, **flags)
