"""Puts rows in order when there are more than fit in memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ROW_GROUP_BYTES = 32 * 2**20

Positions = NDArray[np.int64]


def in_order(pieces: Iterable[tuple[pa.Table, Positions]]) -> Iterator[pa.Table]:
    """Give the rows in row groups. Each comes with its position, and none of those is left out.

    What exceeds one row group is sorted in stretches, which wait in temporary files.
    """
    with tempfile.TemporaryDirectory() as folder:
        files: list[tuple[str, Positions]] = []
        held: list[tuple[pa.Table, Positions]] = []
        size = written = 0
        for piece in pieces:
            held.append(piece)
            size += piece[0].nbytes
            if size - written > ROW_GROUP_BYTES:
                files.append(_spilled(held, Path(folder, str(len(files)))))
                held, written = [], size
        if held and not files:
            yield _sorted(held)[0]
            return
        if held:
            files.append(_spilled(held, Path(folder, str(len(files)))))
        del held
        rows = sum(len(positions) for _, positions in files)
        step = max(rows * ROW_GROUP_BYTES // max(size, 1), 1)
        for start in range(0, rows, step):
            yield _sorted([_between(*file, start, start + step) for file in files])[0]


def _sorted(pieces: Sequence[tuple[pa.Table, Positions]]) -> tuple[pa.Table, Positions]:
    tables, positions = zip(*pieces, strict=True)
    order = (joined := np.concatenate(positions)).argsort()
    return pa.concat_tables(tables).take(order), joined[order]


def _spilled(pieces: Sequence[tuple[pa.Table, Positions]], file: Path) -> tuple[str, Positions]:
    table, positions = _sorted(pieces)
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    return str(file), positions


def _between(file: str, positions: Positions, start: int, end: int) -> tuple[pa.Table, Positions]:
    """The file is mapped, so only these rows are read."""
    first, last = positions.searchsorted([start, end])
    with pa.memory_map(file) as mapped:
        return pa.ipc.open_file(mapped).read_all()[first:last], positions[first:last]
