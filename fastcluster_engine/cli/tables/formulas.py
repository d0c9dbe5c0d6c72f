"""Noticing formulas that no spreadsheet program has calculated.

A library that writes a formula stores nothing, or 0, as its result. calamine gives only that
result, so this looks at the workbook's XML.
"""

import logging
import re
import zipfile
from contextlib import suppress

log = logging.getLogger(__name__)

_NO_RESULT = re.compile(rb"</f>(<v>0?</v>|<v ?/>)?</c>")
_CHUNK_BYTES, _LONGEST_CELL = 2**22, 2**16


def warn_of_uncalculated(path: str, number: int, title: str) -> None:
    """Name the first such cell in the worksheet with this number, counted from 1."""
    # Other formats, and workbooks whose parts have other names, are not from those libraries.
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as book:
        if b'fullCalcOnLoad="1"' not in book.read("xl/workbook.xml"):
            return
        with book.open(f"xl/worksheets/sheet{number}.xml") as sheet:
            xml = b""
            while chunk := sheet.read(_CHUNK_BYTES):
                xml = xml[-_LONGEST_CELL:] + chunk
                if found := _NO_RESULT.search(xml):
                    cell = xml[: found.start()].rpartition(b'<c r="')[2].partition(b'"')[0]
                    log.warning(
                        "%s has formulas that were never calculated, the first in cell %s. They "
                        "are read as empty or 0 until a spreadsheet program saves the workbook.",
                        title,
                        cell.decode(errors="replace"),
                    )
                    return
