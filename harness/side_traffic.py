"""Side inputs of every role for `reports`, each in a layout of its own."""

import json
import random

from bodl.read.side_inputs import SideInput

PARTITIONS = 2
CARDS = 150  # Few, so that compaction has much to remove.
COMPACTED_AT_ONCE = {
    "cleanup.policy": "compact",
    "segment.ms": "200",
    "min.cleanable.dirty.ratio": "0.01",
}


def side_tables(app):
    """By role, as the TOML file has them."""
    card = {"card_no": "card"}
    return {
        "labels": [
            {"topic": f"{app}.disputes", "id-field": "payment", "value": "1"},
            {"topic": f"{app}.bans", "join": card, "label-field": "verdict"},
        ],
        "context": [{"topic": f"{app}.logins", "join": card | {"shop_no": "shop"}}],
        "tables": [{"topic": f"{app}.cards", "join": card}],
    }


def side_inputs(app):
    return [SideInput.of(role, it) for role, tables in side_tables(app).items() for it in tables]


def side_options(app):
    pairs = ((role, it) for role, tables in side_tables(app).items() for it in tables)
    return [word for role, table in pairs for word in (f"--{role}", json.dumps(table))]


def whole_copy(topic):
    """A table's twin that is never compacted, for the judge."""
    return f"{topic}.whole"


def side_records(partition, seed=0):
    """For each of the partition's rows, a list of (topic's suffix, key, value, partition)."""
    rng = random.Random(f"side-{seed}-{partition}")
    for row in range(2**62):
        card, key, records = rng.randrange(CARDS), f"side-{partition}-{row}", []
        if row % 3 == 0:
            row_of_card = {"card_no": card, "limit": rng.randrange(9), "tier": rng.choice("abc")}
            records.append(("cards", str(card), None if rng.random() < 0.2 else row_of_card))
        if row % 4 == 0:
            login = {"card_no": card, "shop_no": rng.randrange(12), "type": rng.choice("xyz")}
            records.append(("logins", key, login if row % 100 else {"type": "no card"}))
        if row % 20 == 19:
            records.append(("disputes", key, {"payment": f"{partition}-{row - rng.randrange(19)}"}))
        if row % 30 == 29:
            records.append(("bans", key, {"card_no": rng.randrange(2000), "verdict": 1}))
        yield [(to, key, it and json.dumps(it), card % PARTITIONS) for to, key, it in records]
