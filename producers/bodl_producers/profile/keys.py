"""Whether an entity's events all go to one partition, as they do if it is the message's key."""

from collections.abc import Iterable, Sequence

from bodl_producers.errors import listed

_FEWEST = 20


def follows_key(pairs: Sequence[tuple[str, bytes | None]]) -> bool | None:
    """From each event's entity id and key. None while there are too few to tell."""
    if len(pairs) < _FEWEST:
        return None
    first_keys: dict[str, bytes | None] = {}
    repeats = agreeing = spelled = 0
    for entity, key in pairs:
        spelled += bool(key and entity.encode(errors="surrogatepass") in key)
        if entity in first_keys:
            repeats += 1
            agreeing += key is not None and key == first_keys[entity]
        else:
            first_keys[entity] = key
    # Repeats also see through a binary key, or one that the entity belongs to, as a till to a shop.
    return agreeing >= 0.9 * repeats if repeats >= _FEWEST else spelled >= 0.9 * len(pairs)


def about_split_entities(entities: Iterable[str], models: int) -> str | None:
    names = listed(entities)
    if not names or models < 2:
        return None
    return (
        f"The messages are not keyed by {names}, so each of {models} models sees only a part of "
        "such an entity's history. Use --models 1 if one core can carry the rate, or key the "
        "topic by the entity that matters most."
    )
