"""For `make docs`, which reads the source without running it: complete the docstrings."""

import griffe

from streampr.options import LogOptions, OutputOptions, declared

_ANY_OPTION = "**options: Any option of `Log`."


class FenceExamples(griffe.Extension):
    """Show the example at the end of a docstring as code."""

    def on_instance(self, *, obj, **_):
        if obj.docstring and ">>> " in obj.docstring.value:
            prose, prompt, example = obj.docstring.value.partition(">>> ")
            obj.docstring.value = f"{prose}```pycon\n{prompt}{example}\n```"


class ListOptions(griffe.Extension):
    """List what `with_options` adds at run time: all under `Log`, and elsewhere the rest."""

    def on_instance(self, *, obj, **_):
        if not obj.docstring or _ANY_OPTION not in obj.docstring.value:
            return
        lines = [_ANY_OPTION]
        if obj.name == "Log":
            lines = _described(LogOptions)
        elif any("QuestionOptions" in str(each.value) for each in obj.decorators):
            lines = [*_described(OutputOptions), _ANY_OPTION]
        obj.docstring.value = obj.docstring.value.replace(_ANY_OPTION, "\n    ".join(lines))


def _described(options):
    return [f"{name}: {option.help}" for name, (_, option) in declared(options).items()]
