"""For `make docs`: show the example at the end of a docstring as code."""

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring and ">>> " in obj.docstring.value:
            prose, prompt, example = obj.docstring.value.partition(">>> ")
            obj.docstring.value = f"{prose}```pycon\n{prompt}{example}\n```"
