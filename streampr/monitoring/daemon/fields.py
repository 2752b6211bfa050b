"""Finding which field of a stream's JSON objects each of the user's names means.

Names are matched as they are for a log, so "model.version" may mean a nested field, or one that is
spelt in another case. But a stream has no header, and a field such as the label may first appear
after hours. So `LineReader` shows every chunk to a `FieldFinder`, until all the fields are found.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from streampr.inputs.roles import Role
from streampr.sources.schema import Column, FieldPath, Schema, path_of
from streampr.sources.text.jsonlines import paths_in_records

_SAMPLE_LINES = 20
"""How many lines of a chunk to look at, from its start and again for each field that is missing.

An optional field may never come, and then every chunk pays for parsing these lines in Python.
"""
_WORD = re.compile(r"[^\W\d_]+")
"""A run of letters."""


class FieldFinder:
    """The column of each role. Until its field has been found, a name is taken as it is spelt."""

    def __init__(self, names: Mapping[Role, str]) -> None:
        self.columns = {
            role: Column(name=name, path=path_of(name), position=0) for role, name in names.items()
        }
        self.missing = dict(names)
        """The names that no line has matched so far."""

    def search(self, text: str) -> list[FieldPath]:
        """Look for the missing fields in some lines, and return all the fields that were met."""
        paths: list[FieldPath] = []
        for line in self._sample_lines(text):
            with suppress(ValueError, RecursionError):  # The parser will report a bad line.
                paths += paths_in_records([json.loads(line, strict=False)])
        paths = list(dict.fromkeys(paths))

        schema = Schema(paths)
        for role, name in list(self.missing.items()):
            candidates = schema.candidates(role, name)
            if candidates:
                self.columns[role] = candidates[0]
                del self.missing[role]
        return paths

    def _sample_lines(self, text: str) -> list[str]:
        """Return the first lines, and some that may have a missing field, however rare it is."""
        if not self.missing:
            return []
        lines = text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        for name in self.missing.values():
            # The last word of a name is in the line, however the field is nested or punctuated.
            words = _WORD.findall(name.lower())
            last_word = words[-1] if words else ""
            to_end_of_line = re.finditer(rf"{last_word}.*", text, re.IGNORECASE)
            for match in islice(to_end_of_line, _SAMPLE_LINES):
                start_of_line = text.rfind("\n", 0, match.start()) + 1
                lines.append(text[start_of_line : match.end()])
        return lines
