"""What `--help` shows besides each flag's own words."""

from typing import Any

from typer.core import TyperCommand

from streampr.inputs.errors import InputError

EXAMPLES = {
    "eval": "log.csv --label is_fraud --score p --by country --report report.html",
    "threshold": "log.csv --min-precision 0.9",
    "compare": "log.csv --score old --score new --report compare.html",
    "check": "log.csv --min-ap 0.8 --min-positives 100",
    "estimate": "log.csv --time time --maturity 30d",
    "diagnose": "log.csv --by country,device --time time",
    "sample": "items.parquet --rows 1500 --seed 1 -o to_label.csv",
    "merge": "monday.state tuesday.state -o week.state",
    "monitor": "events.jsonl --maturity 30d --window 14d --step 1d --max-drop 0.05",
}


def without_types(parameters: list[Any]) -> list[Any]:
    """Stop Typer from printing <bool> after a flag that takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = " "
    return parameters


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value and is given twice. Typer would keep the last."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter in given:
            is_single = not (parameter.multiple or getattr(parameter, "is_flag", False))
            if is_single and given.count(parameter) > 1:
                cause = f"{parameter.opts[0]} is given more than once, and takes one value."
                remedy = "Give it once. A list has commas between its items."
                if parameter.name == "score":
                    remedy = "For two models, use streampr compare."
                raise InputError(cause, remedy)
        return super().parse_args(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        return without_types(super().get_params(ctx))
