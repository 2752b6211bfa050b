"""The rules between folders that import-linter cannot see."""

import ast
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "streampr"


def nodes():
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            yield (
                path.relative_to(SOURCE).parts[0],
                f"{path.name}:{getattr(node, 'lineno', 0)}",
                node,
            )


def test_no_folder_uses_anothers_private_names():
    owners, uses = defaultdict(set), []
    for folder, place, node in nodes():
        if isinstance(node, ast.FunctionDef):
            owners[node.name].add(folder)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            owners[node.id].add(folder)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "super()"):
            owners[node.attr].add(folder)
        elif isinstance(node, ast.Attribute):
            uses.append((folder, place, node.attr))
        elif isinstance(node, ast.ImportFrom):
            uses += [(folder, place, alias.name) for alias in node.names]
    del owners["_replace"], owners["_fields"], owners["_asdict"]  # A named tuple's.
    private = [use for use in uses if use[2][0] == "_" != use[2][-1] and use[2] in owners]
    assert private
    assert [use for use in private if use[0] not in owners[use[2]]] == []
