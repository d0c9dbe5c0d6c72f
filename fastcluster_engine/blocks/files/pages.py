"""Decoding a Parquet column of equally long lists of floats, several runs of pages at once.

Arrow decodes a row group on one thread, and builds each list. For float16 embeddings as PyArrow
writes them that takes longer than a whole k-means fit, and several times longer than this does.

Only the usual case is handled: plain or dictionary encoding, with no nulls. Anything else, damage
included, raises `Unusual`, and is for Arrow to read or to refuse. The names and numbers are those
of parquet.thrift and Encodings.md in Apache's parquet-format.
"""

import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from fastcluster_engine.blocks.ahead import map_ahead
from fastcluster_engine.blocks.files.thrift import read_struct
from fastcluster_engine.kernels.runtime.jit import kernel, read_only
from fastcluster_engine.kernels.runtime.simd import item, lane, load, put, reinterpret

_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_DETAILS = {_DATA_PAGE: 5, _DICTIONARY_PAGE: 7, _DATA_PAGE_V2: 8}
"""The field of a `PageHeader` that has the rest of the header, for each type of page."""
_CODECS = "UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI"
_STORED_AS = {2: "FIXED_LEN_BYTE_ARRAY", 4: "FLOAT", 8: "DOUBLE"}
_HEADER_BYTES = 512
_LONGEST_RUN = 8
"""Where pages are huge or seldom end with a row, a block may be 8 times as long as was asked."""
_LEVELS = np.arange(256, dtype=np.uint16)


class Unusual(Exception):
    """These pages are not of the kind that is decoded here."""


class _Chunk(NamedTuple):
    """What the pages of a row group's column share."""

    codec: str
    defined: int
    """The definition level of a value that is not null."""
    dictionary: np.ndarray | None = None


class _Page(NamedTuple):
    """What a page's header says."""

    kind: int
    size: int
    """Its bytes, once decompressed."""
    checksum: int | None
    details: dict[int, Any]
    stored: range
    """Where its bytes are in the file."""
    chunk: _Chunk

    @property
    def length(self) -> int:
        """The number of its values."""
        return self.details[1]


@dataclass(frozen=True)
class ListColumn:
    """The column of a file whose footer says that it has lists, here of `width` values."""

    path: str
    footer: Any
    name: str
    dtype: np.dtype
    width: int

    def read(self, row_groups: range, rows: int, threads: int) -> Generator[np.ndarray, None, None]:
        """The lists of these row groups, in matrices of whole pages and about this many `rows`."""
        with open(self.path, "rb") as file, _doubting():
            runs = _runs(self._data_pages(file, row_groups), rows * self.width, self.width)
            if threads == 1:
                yield from map(self._matrix, runs)
            else:
                with closing(map_ahead(self._matrix, zip(runs), threads)) as matrices:
                    yield from matrices

    def _data_pages(self, file: BinaryIO, row_groups: range) -> Iterator[_Page]:
        leaves = map(self.footer.schema.column, range(self.footer.num_columns))
        ((number, leaf),) = (e for e in enumerate(leaves) if e[1].path.startswith(f"{self.name}."))
        _expect(self.dtype.kind == "f" and leaf.physical_type == _STORED_AS[self.dtype.itemsize])
        for group in map(self.footer.row_group, row_groups):
            column, left = group.column(number), group.num_rows * self.width
            _expect(column.compression in _CODECS and column.num_values == left)
            chunk = _Chunk(column.compression, leaf.max_definition_level)
            at = min(filter(None, (column.dictionary_page_offset, column.data_page_offset)))
            end = at + column.total_compressed_size
            while left:
                page = _page_at(file, at, chunk)
                _expect(at < page.stored.start <= page.stored.stop <= end)
                _expect(0 <= page.size <= column.total_uncompressed_size)
                if page.kind == _DICTIONARY_PAGE:
                    data = _decompressed(_stored(file, page), page.size, chunk.codec)
                    chunk = chunk._replace(dictionary=_plain(data, page.length, self.dtype))
                else:
                    _expect(0 <= page.length <= left)
                    left -= page.length
                    yield page
                at = page.stored.stop

    def _matrix(self, pages: list[_Page]) -> np.ndarray:
        values, done = np.empty(sum(page.length for page in pages), self.dtype), 0
        with open(self.path, "rb") as file:
            for page in pages:
                encoding, repetition, definition, data = _sections(page, _stored(file, page))
                _expect_whole_lists(page, repetition, definition, done, self.width)
                _decode(page, encoding, data, values[done : (done := done + page.length)])
        return values.reshape(-1, self.width)


def _expect(condition: Any) -> None:
    if not condition:
        raise Unusual


@contextmanager
def _doubting() -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, OSError, pa.ArrowException) as error:
        raise Unusual from error


def _runs(pages: Iterable[_Page], size: int, width: int) -> Iterator[list[_Page]]:
    """Consecutive pages that have at least `size` values, or are the last, and end with a row."""
    run, count = [], 0
    for page in pages:
        run.append(page)
        count += page.length
        _expect(count <= _LONGEST_RUN * size)
        if count >= size and count % width == 0:
            yield run
            run, count = [], 0
    if run:
        yield run


def _page_at(file: BinaryIO, at: int, chunk: _Chunk) -> _Page:
    file.seek(at)
    header, length = read_struct(file.read(_HEADER_BYTES))
    return _Page(
        kind=header[1],
        size=header[2],
        checksum=header.get(4),
        details=header[_DETAILS[header[1]]],
        stored=range(at + length, at + length + header[3]),
        chunk=chunk,
    )


def _stored(file: BinaryIO, page: _Page) -> np.ndarray:
    file.seek(page.stored.start)
    data = file.read(len(page.stored))
    _expect(page.checksum is None or page.checksum % 2**32 == zlib.crc32(data))
    return np.frombuffer(data, np.uint8)


def _decompressed(data: np.ndarray, size: int, codec: str) -> np.ndarray:
    if codec == "UNCOMPRESSED":
        return data
    return np.frombuffer(pa.decompress(data, size, codec), np.uint8)


def _sections(page: _Page, stored: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """A data page's encoding, and the bytes of its repetition and definition levels and values."""
    details, codec = page.details, page.chunk.codec
    if page.kind == _DATA_PAGE:
        _expect(details[3] == details[4] == _RLE)
        repetition, data = _prefixed(_decompressed(stored, page.size, codec))
        return details[2], repetition, *_prefixed(data)
    middle, end = details[6], details[6] + details[5]
    _expect(0 <= middle <= end <= page.size)
    data = (
        _decompressed(stored[end:], page.size - end, codec)
        if details.get(7, True)
        else stored[end:]
    )
    return details[4], stored[:middle], stored[middle:end], data


def _prefixed(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes whose length comes first, and the rest."""
    end = 4 + int.from_bytes(data[:4].tobytes(), "little")
    return data[4:end], data[end:]


def _expect_whole_lists(
    page: _Page, repetition: np.ndarray, definition: np.ndarray, before: int, width: int
) -> None:
    """No value may be null, and a list must start at every `width` values and nowhere else."""
    levels, defined = np.empty(page.length, _LEVELS.dtype), page.chunk.defined
    unpack(definition, defined.bit_length(), _LEVELS, levels)
    _expect(levels.min(initial=defined) == defined)
    unpack(repetition, 1, _LEVELS, levels)
    levels[-before % width :: width] ^= 1
    _expect(levels.min(initial=1))


def _decode(page: _Page, encoding: int, data: np.ndarray, out: np.ndarray) -> None:
    if encoding == _PLAIN:
        out[:] = _plain(data, page.length, out.dtype)
    elif encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY) and page.chunk.dictionary is not None:
        words = f"u{out.itemsize}"
        unpack(data[1:], int(data[0]), page.chunk.dictionary.view(words), out.view(words))
    else:
        raise Unusual


def _plain(data: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    _expect(len(data) == count * dtype.itemsize)
    return data.view(dtype)


def unpack(data: np.ndarray, bits: int, table: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the table's entries at the encoded numbers, which have so many `bits`."""
    padded = data if len(data) >= 8 else np.resize(data, 8)
    table = read_only(np.require(table, requirements="A"))
    _expect(bits <= 32 and _unpack(read_only(padded), len(data), bits, table, out))


@kernel
def _unpack(data: np.ndarray, size: int, bits: int, table: np.ndarray, out: np.ndarray) -> bool:
    """`unpack`, for Parquet's hybrid of run lengths and bit packing.

    `data` has at least 8 bytes, of which `size` are meant. False if they or the table fall short.
    """
    at, done, mask = 0, 0, (1 << bits) - 1
    while done < len(out):
        header, shift, more = 0, 0, True
        while more:
            if at >= size or shift > 28:
                return False
            header, more = header | (item(data, at) & 127) << shift, item(data, at) > 127
            shift, at = shift + 7, at + 1
        packed, run = header & 1, header >> 1
        count = min(8 * run if packed else run, len(out) - done)
        numbers = count if packed else 1
        if at + (numbers * bits + 7) // 8 > size:
            return False
        for i in range(numbers):
            bit = 8 * at + i * bits
            start = min(bit >> 3, len(data) - 8)
            word = lane(reinterpret(load(data, start, 8), np.int64), 0)
            number = word >> ((bit - 8 * start) & 63) & mask
            if number >= len(table):
                return False
            put(out, done + i, item(table, number))
        first = item(out, done)
        for i in range(done + numbers, done + count):
            put(out, i, first)
        at, done = at + (run * bits if packed else (bits + 7) // 8), done + count
    return True
