"""From a file's bytes to its lines: compression, encoding and line ends are told by content."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

from bodl_producers.errors import SourceError, Warn
from bodl_producers.formats.rows import Line

LONGEST_LINE = 1 << 23
_HEAD_BYTES = 16
_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's, so it goes first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TEXT_BYTES = bytes([*b"\0\t\n\r\x1b\x1e", *range(32, 256)])
_UNDECODED = re.compile("[\udc80-\udcff]")


class Peeked(io.RawIOBase):
    """A stream whose first bytes are known before it is read. Works on pipes, and counts."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._read = getattr(stream, "read1", stream.read)
        self.head = self._unread = stream.read(_HEAD_BYTES)
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._unread[: len(buffer)] or self._read(len(buffer))
        self._unread = self._unread[len(chunk) :]
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        return len(chunk)


def decompressed(stream: Peeked) -> Peeked:
    if stream.head.startswith(b"\x1f\x8b"):
        return Peeked(cast(IO[bytes], gzip.open(io.BufferedReader(stream))))
    if stream.head.startswith(b"BZh") and stream.head[4:10] == b"1AY&SY":
        return Peeked(bz2.open(io.BufferedReader(stream)))
    if stream.head.startswith(b"\xfd7zXZ\0"):
        return Peeked(lzma.open(io.BufferedReader(stream)))
    return stream


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if not even and odd > len(head) // 4:
        return "utf-16-le"
    if not odd and even > len(head) // 4:
        return "utf-16-be"
    if head.startswith(b"\0") or head.translate(None, _TEXT_BYTES):
        raise SourceError("it is not text. Give CSV, TSV, JSON Lines, ARFF or Parquet.")
    return "utf-8"


def read_pieces(stream: Peeked, warn: Warn) -> Iterator[Line]:
    """Numbered lines that end in `\\n`. One longer than `LONGEST_LINE` comes in several pieces."""
    encoding = _encoding(stream.head)
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    number, warned = 1, False
    with io.TextIOWrapper(io.BufferedReader(stream, 1 << 16), encoding, errors) as text:
        try:
            while piece := text.readline(LONGEST_LINE):
                if not piece.isascii():
                    # Files joined with `cat` have a byte-order mark in the middle, too.
                    piece = piece.removeprefix("\ufeff")
                    if _UNDECODED.search(piece):
                        piece = piece.encode(errors=errors).decode("cp1252", "replace")
                        if not warned:
                            warn(f"line {number} is not UTF-8, so it is read as Windows-1252.")
                        warned = True
                    piece = unicodedata.normalize("NFC", piece)
                # Fixed-width exports pad their text with NULs.
                yield number, piece.replace("\0", "")
                number += piece.endswith("\n")
        except UnicodeError as error:
            raise SourceError(
                f"it starts as {encoding.upper()}, but at or after line {number} it is not. "
                "Save it again as UTF-8."
            ) from error


def whole_lines(pieces: Iterable[Line]) -> Iterator[Line]:
    previous = 0
    for number, piece in pieces:
        if number == previous:
            raise SourceError(
                f"line {number} is longer than {LONGEST_LINE:,} characters. "
                "Put each record on a line of its own."
            )
        previous = number
        yield number, piece
