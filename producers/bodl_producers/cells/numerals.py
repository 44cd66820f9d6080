"""Numbers as people write them: 1,234.5 and 1.234,5 and 1 234,5 and $12 and 12 kg and (12)."""

import re
import unicodedata
from typing import NamedTuple

from bodl_schemas.fields import WORDS
from bodl_schemas.shapes import PLACEHOLDER

# Among numbers, words that are elsewhere categories are missing values too.
_MISSING = {word for word in WORDS if WORDS[word] is None} | {"-", "--", ".", "na", "nil", "none"}
_MISSING.add(PLACEHOLDER.decode())
PADDED = re.compile(r"0[0-9]+")
_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_CURRENCY = "$€£¥₹"
_NUMERAL = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>[{_CURRENCY}] ?)?(?P<digits>[-+]?[\d.,](?:[\d.,' ]*[\d.])?"
    rf"(?:[eE][-+]?\d+)?)(?P<after> ?[%{_CURRENCY}]| ?°[CF]?| [^\W\d][\w/]{{0,7}})?"
)
_ACCOUNTANTS_NEGATIVE = re.compile(  # (12), ($12), $ (12), (12)% and 12-.
    rf"([{_CURRENCY}]?) *\( *([^()]*?) *\)( ?[%{_CURRENCY}])?|([^-]*\d)-"
)
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_WRITTEN_WITH = {  # With a point, groups may be of two digits, as in India's 12,34,567.
    ".": re.compile(r"[-+]?(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:[,' ]\d{3})+)(?:\.\d*)?" + _EXPONENT),
    ",": re.compile(r"[-+]?(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d*)?" + _EXPONENT),
}


class Numeral(NamedTuple):
    """A cell's value with a point as the decimal mark, and with a comma. None where it has none."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""

    @property
    def mark(self) -> str | None:
        """The decimal mark that this cell proves, if it proves one."""
        return "," if self.with_point is None else "." if self.with_comma is None else None


def read_numeral(cell: str) -> Numeral | None:
    if len(cell) > 100:
        return None
    if not cell.isascii():  # No-break spaces, full-width digits, typographic signs.
        cell = unicodedata.normalize("NFKC", cell).translate(_SIGNS)
    cell = cell.strip()
    if cell.lstrip("+-").lower() in ("inf", "infinity"):
        return Numeral(float("inf"), float("inf"))
    if negative := _ACCOUNTANTS_NEGATIVE.fullmatch(cell):
        cell = "-" + "".join(filter(None, negative.groups()))
    match = _NUMERAL.fullmatch(cell)
    if not match:
        return None
    digits = match["sign"] + match["digits"]
    with_point, with_comma = _value(digits, "."), _value(digits, ",")
    if with_point is None and with_comma is None:
        return None
    return Numeral(with_point, with_comma, (match["before"] or match["after"] or "").strip())


def _value(digits: str, mark: str) -> float | None:
    if not _WRITTEN_WITH[mark].fullmatch(digits):
        return None
    other = "," if mark == "." else "."
    try:
        return float(re.sub(f"[{other}' ]", "", digits).replace(mark, "."))
    except ValueError:  # No digit at all.
        return None


def is_numeral(cell: str) -> bool:
    return read_numeral(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether the cell, among numbers, says that there is none."""
    return cell.strip().lower() in _MISSING
