"""What a field's English name suggests. The values decide; a name only tips the balance."""

import re
from enum import Enum, auto


class Hint(Enum):
    NONE = auto()
    TIME = auto()
    ID = auto()  # Of something, be it an entity, a code or the row.
    ENTITY = auto()
    CODE = auto()
    TEXT = auto()
    QUANTITY = auto()


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


POSITION = re.compile(r"(?<=\.)[0-9]+(?=\.|$)")  # In a list, as in `basket.2.sku`.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TIMES = _words("time timestamp ts datetime date at when epoch unix created occurred")
_TIME_UNITS = _words("s sec secs seconds ms us ns utc millis micros nanos")
_IDS = _words("id uid uuid guid key no nr num number ref hash token idx index")
_ENTITIES = _words(
    "account acct ad address advertiser agent app author buyer campaign card cc client company "
    "cookie courier customer cust device domain driver email employee host hostname imei ip item "
    "machine member merchant movie owner pan patient payee payer phone player product publisher "
    "receiver recipient seller sender sensor session shop site sku station store student "
    "subscriber supplier terminal user username vehicle vendor visitor wallet"
)
_CODES = _words(
    "branch brand category cat channel city code country currency department district kind "
    "language mcc method os port postal postcode protocol reason region segment state status type "
    "zip zipcode zone"
)
_TEXTS = _words(
    "body comment content description desc headline memo message msg note notes path query review "
    "subject summary text title tweet uri url"
)
_QUANTITIES = _words(
    "age amount amt avg balance bytes cents cnt cost count counts day days depth distance duration "
    "elevation fee height hour hours income kb latency len length level limit max mb mean min "
    "minute minutes month months ms pct percent pixel pressure price qty quantity rank rate rating "
    "ratio salary score sec seconds secs size speed std sum temp temperature total value volume "
    "weight width year years"
)
_COUNTING = _words("n nb num number no has is")  # As the first word of several: `num_cards`.


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def stems_of(name: str) -> set[str]:
    """Of a topic's or a file's name, without its folders, and in the singular."""
    return {word.removesuffix("s") for word in words_of(name.rpartition("/")[2])}


def subjects_of(name: str) -> set[str]:
    """What a field is the id of: `account` and `from`, for `payment.from_account_id`."""
    steps = [words for step in name.split(".") if (words := set(words_of(step)) - _IDS)]
    return steps[-1] if steps else set()


def is_in_a_list(name: str) -> bool:
    return bool(POSITION.search(name))


def hint_of(name: str) -> Hint:
    """The last word says most: `customer_age` is an age, and `price_code` a code."""
    words = words_of(name)
    if not words:
        return Hint.NONE
    *before, last = words
    if last.endswith("id") and last[:-2] in _ENTITIES | _CODES:  # As in `userid`.
        before, last = [*before, last[:-2]], "id"
    subject = before[-1] if before else ""
    if last in _TIMES or (last in _TIME_UNITS and subject in _TIMES):
        return Hint.TIME
    if last in _IDS:
        if subject in _ENTITIES:
            return Hint.ENTITY
        if subject in _CODES:
            return Hint.CODE
        # `week_number` and `heat_index` identify nothing.
        return Hint.NONE if last in ("no", "nr", "num", "number", "index") and before else Hint.ID
    if last in _QUANTITIES or (before and before[0] in _COUNTING) or "per" in before:
        return Hint.QUANTITY
    if not _QUANTITIES.isdisjoint(before) and last not in _CODES | _TEXTS:
        return Hint.QUANTITY
    if name[-1].isdigit():
        return Hint.NONE  # `sensor_3` and `channel2` hold readings.
    for hint, known in ((Hint.ENTITY, _ENTITIES), (Hint.CODE, _CODES), (Hint.TEXT, _TEXTS)):
        if last in known:
            return hint
    return Hint.ID if before[:1] == ["id"] else Hint.NONE
