"""The rules between folders that import-linter cannot see."""

import ast
from collections import defaultdict
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "streampr"
ACCUMULATOR_INTERNALS = {
    "_add_prepared",
    "_add_without_rollback",
    "_built_with",
    "_can_merge",
    "_checked_batches",
    "_checked_rows",
    "_copy_to_read",
    "_counted_curve",
    "_counts_by_column",
    "_counts_by_group",
    "_curve_of_all_rows",
    "_curve_template",
    "_curves_by_class",
    "_decide_design",
    "_design",
    "_drop_unlabelled",
    "_empty_copy",
    "_figures_by_key",
    "_first_days",
    "_group_template",
    "_grouped_by",
    "_grouping",
    "_has_labelling",
    "_has_own_grids",
    "_has_probabilities",
    "_impute",
    "_is_weighted",
    "_keyed_curves",
    "_leaves",
    "_merge_unchecked",
    "_prepare",
    "_rebuilt",
    "_regrouped",
    "_require_mergeable",
    "_require_usable_labels",
    "_rule",
    "_settings",
    "_shared_bytes",
    "_sort_waiting_rows",
    "_sorted_panes",
    "_spans",
    "_template",
    "_totals",
    "_treat_unlabelled",
    "_without_queries",
}
"""The members of accumulators that are hidden from users, but that other folders may call."""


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
    foreign = {name for folder, _, name in private if folder not in owners[name]}
    assert foreign == ACCUMULATOR_INTERNALS


def test_no_two_classes_share_a_name():
    places_by_name = defaultdict(list)
    for _, place, node in nodes():
        if isinstance(node, ast.ClassDef):
            places_by_name[node.name.lstrip("_")].append(place)
    assert {name: places for name, places in places_by_name.items() if len(places) > 1} == {}
