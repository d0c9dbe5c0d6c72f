"""Noticing a row of totals at the foot of a spreadsheet."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from fastcluster_engine.cli.tables.numbers import BadCellError, Spelling, parse
from fastcluster_engine.cli.tables.sheet import SheetFile
from fastcluster_engine.cli.tables.table import Table, TableFile
from fastcluster_engine.cli.tables.text import TextFile

log = logging.getLogger(__name__)

_LABEL = re.compile(
    r"\s*((grand |sub-?)?totals?|sum|summe|gesamt\w*|totale|totaal|average|mean)\s*:?\s*", re.I
)
_ROUNDING_SHARE = 1e-3
"""A spreadsheet adds its cells before they are rounded for display."""
_MOST_COLUMNS = 50
"""Enough to tell a row of totals that has no label."""


def totals_rows(table: Table, spellings: Mapping[str, Spelling]) -> list[int]:
    """The number of each text file's or sheet's last row, where it adds up the rows above it.

    `spellings` has the columns to add, those that are stored as numbers too.
    """
    rows, end = [], 0
    spellings = {name: s for name, s in spellings.items() if name not in table.partitions}
    for file in table.files:
        end += file.count
        if not isinstance(file, TextFile | SheetFile):
            continue
        if (last := file.last_row) is not None and file.count > 2:
            label = next(filter(_LABEL.fullmatch, map(str, last.to_pylist()[0].values())), None)
            if _adds_up(file, last, spellings, labelled=label is not None):
                log.warning("left out %s, which holds the totals.", file.locate(file.count - 1))
                rows.append(end - 1)
            elif label is not None:
                place = file.locate(file.count - 1)
                log.warning("%s says %r: delete it unless it is data.", place, label.strip())
    return rows


def _adds_up(
    file: TableFile, last: pa.Table, spellings: Mapping[str, Spelling], labelled: bool
) -> bool:
    """One column's sum bears out a label. With no label, it takes two columns and most of all."""
    if not labelled:
        spellings = dict(islice(spellings.items(), _MOST_COLUMNS))
    needed = 1 if labelled else max(2, (len(spellings) + 1) // 2)
    totals = {}
    for name, spelling in spellings.items():
        with suppress(BadCellError):
            total, others = (_values(cells[name], spelling) for cells in (last, file.samples()))
            # Only a value beyond the others is worth another pass, unless there is a label.
            beyond = np.count_nonzero(others) > 3 and (abs(others[:-1]) < abs(total[0])).all()
            if total[0] and (labelled or beyond):
                totals[name] = total[0]
    if len(totals) < needed:
        return False
    sums, first = dict.fromkeys(totals, 0.0), 0
    for batch in file.batches(list(totals)):
        above, first = batch[: file.count - 1 - first], first + len(batch)
        for name in totals:
            with suppress(BadCellError):
                sums[name] += _values(above[name], spellings[name]).sum()
    return (
        sum(abs(sums[n] - total) <= _ROUNDING_SHARE * abs(total) for n, total in totals.items())
        >= needed
    )


def _values(cells: pa.Array, spelling: Spelling) -> np.ndarray:
    values = parse(cells, spelling) if cells.type == pa.string() else cells
    return np.nan_to_num(np.asarray(values.cast(pa.float64())))
