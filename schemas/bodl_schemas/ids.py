"""One spelling for each id, so that events, labels and entities meet whoever sent them."""

import re
from decimal import Decimal

SHORTEST_HEXADECIMAL = 24  # Shorter text may be base64 that happens to have only such letters.
_DIGIT = "[0-9a-f]"
_RESPELLED = re.compile(
    rf"(?:urn:uuid:|\{{)?(?P<uuid>{_DIGIT}{{8}}(?:-{_DIGIT}{{4}}){{4}}{_DIGIT}{{8}})\}}?"
    rf"|(?P<hexadecimal>(?:0x)?{_DIGIT}{{{SHORTEST_HEXADECIMAL},}})"
    r"|(?P<whole>-?(?:0|[1-9][0-9]*))\.0+"
    r"|(?P<scientific>-?[1-9]\.[0-9]{1,20}e\+?[0-9]{1,2})",
    re.IGNORECASE | re.ASCII,
)
_SPACE = " \t\r\n"


def folded_id(text: str) -> str:
    """A UUID or long hexadecimal in lower case, `7013.0` as `7013`, and no quotes or padding.

    Any other id keeps its letter case and its leading zeros.
    """
    text = text.strip(_SPACE) or text
    if len(text) > 2 and text[0] == text[-1] == '"':
        text = text[1:-1]
    is_plain = len(text) < SHORTEST_HEXADECIMAL and "." not in text
    if is_plain or not (found := _RESPELLED.fullmatch(text)):
        return text
    if found["scientific"]:  # As Java prints a double of eight digits or more.
        number = Decimal(text)
        return str(int(number)) if number == int(number) else text
    it = (found["uuid"] or found["hexadecimal"] or found["whole"]).lower()
    if found["hexadecimal"] and len(it) == 32 and "x" not in it:
        return f"{it[:8]}-{it[8:12]}-{it[12:16]}-{it[16:20]}-{it[20:]}"
    return it


def folded_ids(ids: list[str]) -> list[str]:
    """The same for many, and quick where none changes."""
    joined = "".join(ids)
    if not any(mark in joined for mark in '."{:' + _SPACE):
        lengths = set(map(len, ids))
        are_short = max(lengths, default=0) < SHORTEST_HEXADECIMAL
        if are_short or (32 not in lengths and joined == joined.lower()):
            return ids
    return list(map(folded_id, ids))
