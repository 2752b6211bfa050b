"""What `--help` shows besides each flag's own words."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = {
    "eval": "log.csv --label is_fraud --score p --by country --report report.html",
    "threshold": "log.csv --min-precision 0.9",
    "compare": "log.csv --score old --score new --report compare.html",
    "check": "log.csv --min-ap 0.8 --min-positives 100",
    "estimate": "log.csv --time time --maturity 30d",
    "diagnose": "log.csv --by country,device --time time",
    "merge": "monday.state tuesday.state -o week.state",
    "monitor": "events.jsonl --maturity 30d --window 14d --step 1d --max-drop 0.05",
}


def _without_types(parameters: list[Any]) -> list[Any]:
    """Stop Typer from printing <bool> after a flag that takes no value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = " "
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


class Program(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))
