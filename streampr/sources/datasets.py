"""A Dataset of Parquet as its files, which are then read, skipped and shared as any are."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from streampr.sources.fields import nested_paths_in
from streampr.sources.files import File, modified_at, unwrapped
from streampr.sources.frames import Frame, is_a
from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns

if TYPE_CHECKING:
    from pyarrow.dataset import ParquetFileFragment


def files_in(dataset: Frame, log: Log) -> list[File]:
    """Return the files, or none if only the dataset's own scanner can give its rows."""
    if not is_a(dataset, "pyarrow.dataset", "FileSystemDataset"):
        return []
    from pyarrow.dataset import ParquetFileFormat, get_partition_keys

    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # It has a filter.
        return []
    if dataset.format != ParquetFileFormat() or dataset.filesystem is None:
        return []
    files, store = [], dataset.filesystem
    nested = nested_paths_in(dataset.schema)
    for fragment, info in zip(
        fragments, store.get_file_info([f.path for f in fragments]), strict=True
    ):
        keys = get_partition_keys(fragment.partition_expression).items()
        constants = {key: value if value is None else str(value) for key, value in keys}
        columns = InheritedColumns(constants, optional=dataset.schema.names, nested=nested)
        groups = partial(_row_groups, fragment)
        whole, path = unwrapped(store, info.path)
        file = File(info.path, path, log, whole, info.size, modified=modified_at(whole, info))
        files.append(replace(file, columns=columns, row_groups=groups))
    return files


def _row_groups(fragment: "ParquetFileFragment", _: int) -> list[int]:
    return [group.id for group in fragment.row_groups]
