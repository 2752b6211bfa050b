"""Turns a pyarrow `Dataset` of Parquet into its files.

The files are then read, skipped and shared among tasks like any others. A dataset that cannot be
taken apart is read through its own scanner, in frames.py.
"""

from functools import partial
from typing import TYPE_CHECKING

from streampr.sources.fields import nested_paths_in
from streampr.sources.files import File
from streampr.sources.filesystems import arrow_filesystem_and_path, modified_at
from streampr.sources.frames import Frame, is_instance_of
from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns

if TYPE_CHECKING:
    from pyarrow.dataset import ParquetFileFragment


def files_of_dataset(dataset: Frame, log: Log) -> list[File]:
    """Return the files of an unfiltered Parquet `Dataset`, or [] for any other frame."""
    if not is_instance_of(dataset, "pyarrow.dataset", "FileSystemDataset"):
        return []
    from pyarrow.dataset import ParquetFileFormat, get_partition_keys

    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # Arrow does not list the fragments of a dataset that has a filter.
        return []
    if dataset.format != ParquetFileFormat() or dataset.filesystem is None:
        return []

    store = dataset.filesystem
    nested_paths = nested_paths_in(dataset.schema)
    infos = store.get_file_info([fragment.path for fragment in fragments])
    files = []
    for fragment, info in zip(fragments, infos, strict=True):
        keys = get_partition_keys(fragment.partition_expression)
        constants = {key: None if value is None else str(value) for key, value in keys.items()}
        filesystem, path = arrow_filesystem_and_path(store, info.path)
        file = File(
            name=info.path,
            path=path,
            log=log,
            filesystem=filesystem,
            size=info.size,
            columns=InheritedColumns(constants, optional=dataset.schema.names, nested=nested_paths),
            row_groups=partial(_row_groups_of_fragment, fragment),
            modified=modified_at(filesystem, info),
        )
        files.append(file)
    return files


def _row_groups_of_fragment(fragment: "ParquetFileFragment", group_count: int) -> list[int]:
    """Return the row groups that a fragment covers. It has no use for the file's `group_count`."""
    return [group.id for group in fragment.row_groups]
