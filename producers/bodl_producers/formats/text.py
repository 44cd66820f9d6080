"""From a file's bytes to its lines: compression, encoding and line ends are told by content."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from bodl_producers.errors import SourceError, Warn, quoted
from bodl_producers.formats.rows import Chunk, Line

LONGEST_LINE = 1 << 23
_BLOCK_BYTES = 1 << 14
_SAMPLE_BYTES = 1 << 18
_WORD = re.compile(rb"[^\0-/;]+")  # No character of several bytes has one of those.
# Added to chardet's confidence. A few accents fit many code pages, and this is the commonest.
_HEAD_START = {"cp1252": 0.03}


def decompressed(file: io.BufferedReader) -> Any:
    head = file.peek(10)
    if head.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return bz2.open(file)
    return lzma.open(file) if head.startswith(b"\xfd7zXZ\0") else file


class TextFile:
    """It reads what has arrived, so a pipe is never waited on for a line that is not asked for."""

    def __init__(
        self, stream: io.BufferedReader, encoding: str | None, warn: Warn, *, is_pipe: bool
    ) -> None:
        self._stream, self._encoding, self._warn, self._is_pipe = stream, encoding, warn, is_pipe
        self._number = 0  # Of the last line that was given up to its end.
        self._ahead: deque[str] = deque()  # Whole lines, without their ends.
        self._is_tried = False  # Whether those were offered as a chunk.

    def pieces(self) -> Iterator[Line]:
        """Numbered lines that end in `\\n`. One longer than `LONGEST_LINE` comes in pieces."""
        rest = ""
        for text in self._texts():
            lines, end, begun = text.rpartition("\n")
            if end:
                self._ahead.extend(_cleaned(rest + lines).split("\n"))
                self._is_tried, rest = False, ""
            while self._ahead:
                self._number += 1
                yield self._number, self._ahead.popleft() + "\n"
            rest += begun
            if len(rest) > LONGEST_LINE:
                yield self._number + 1, _cleaned(rest)
                rest = ""
        if rest:
            yield self._number + 1, _cleaned(rest)

    def _texts(self) -> Iterator[str]:
        stream, encoding = self._stream, self._encoding
        decoder = codecs.getincrementaldecoder(encoding or "ascii")()
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        ahead = io.BytesIO()
        while True:
            block = ahead.read(_BLOCK_BYTES) or stream.read1(_BLOCK_BYTES)
            # ASCII is no answer yet: the first accent may come late.
            if not encoding or (encoding == "ascii" and not block.isascii()):
                rest = ahead.read()
                rest += b"" if self._is_pipe or block.isascii() else stream.read(_SAMPLE_BYTES)
                if not (block + rest).endswith(b"\n"):  # It may end within a character.
                    rest += stream.readline(_BLOCK_BYTES)
                encoding, ahead = self._detect(block + rest), io.BytesIO(rest)
                decoder = codecs.getincrementaldecoder(encoding)()
            state = decoder.getstate()
            try:
                yield line_ends.decode(decoder.decode(block, not block), not block)
            except UnicodeError as error:
                decoder.setstate(state)
                with suppress(UnicodeError):  # The lines before the bad byte are still given.
                    for at in range(len(block)):
                        yield line_ends.decode(decoder.decode(block[at : at + 1]))
                yield line_ends.decode("", True)
                raise SourceError(
                    f"line {self._number + 1} is not {encoding.upper()} text. Name the file's "
                    "encoding with --encoding or, if it mixes several, save it again as UTF-8."
                ) from error
            if not block:
                return

    def _detect(self, sample: bytes) -> str:
        import chardet  # Slow to load, and most commands read no text.

        # A table is mostly digits and repeats, which would drown its few telling words.
        words = list({it[0]: None for it in _WORD.finditer(sample) if not it[0].isascii()})
        telling = b"".join(it + b" " for it in words if it[1:])  # A lone letter fits any language.
        head = sample[:1024]
        guesses = chardet.detect_all(
            head if b"\0" in head else telling,  # UTF-16 cannot be cut so.
            ignore_threshold=True,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            prefer_superset=bool(words),  # Windows-1252 for Latin-1, but not for ASCII.
            compat_names=False,
            empty_input_encoding="cp1252" if words else "ascii",
        )
        found = max(
            guesses, key=lambda it: it["confidence"] + _HEAD_START.get(it["encoding"] or "", 0)
        )["encoding"]
        if not found or found.startswith(("ascii", "utf")):
            return found or "utf-8"  # Many control characters look like no text to it.
        # A code page would garble the UTF-8 in a mixed file, so its first other line is refused.
        if 2 * sum(it.decode(errors="ignore").encode() == it for it in words) >= len(words) > 0:
            return "utf-8"
        word = b"".join(words[:1]).decode(found, "replace")
        name = found.upper().replace("CP125", "Windows-125")
        self._warn(
            f"it is not UTF-8, and is read as {name}, which gives {quoted(word)}. If that is "
            "garbled, name the file's encoding with --encoding."
        )
        return found

    def chunk_after(self, number: int, split: Callable[[list[str]], Chunk]) -> Chunk:
        """The rows of the lines at hand, if `number` was the last one given.

        If `split` makes no rows of them, they are left for `pieces`.
        """
        if self._is_tried or number != self._number or not self._ahead:
            return []
        self._is_tried = True
        if rows := split(list(self._ahead)):
            self._number += len(rows)
            self._ahead.clear()
        return rows


def _cleaned(text: str) -> str:
    """Files joined by `cat` have byte-order marks inside, and fixed-width exports pad with NULs."""
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\0", ""))


def whole_lines(pieces: Iterator[Line]) -> Iterator[Line]:
    previous = 0
    for number, piece in pieces:
        if number == previous:
            raise SourceError(
                f"line {number} is longer than {LONGEST_LINE:,} characters. "
                "Put each record on a line of its own."
            )
        previous = number
        yield number, piece
