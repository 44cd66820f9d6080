"""Payments for the benchmark of waiting events, and a quick way to make millions of them wait."""

import msgspec
import numpy as np

from bodl.core.waiting import HISTORY_PART
from bodl.read.merge import merge
from bodl.read.records import Records
from bodl.read.settings import FieldKinds

KINDS = FieldKinds(entities=("card",))
_CODES = 7  # With the amount, an event has 8 features beside its card.
_BATCH = 5000
_START_MS = 1_700_000_000_000


class Payments:
    """One a millisecond. Ids count up, and the cards come round in a scattered order."""

    def __init__(self, cards):
        self.cards, self.count, self.rng = cards, 0, np.random.default_rng(0)

    def card_of(self, ids):
        return ids * 7919 % self.cards

    def next_ids(self, count):
        self.count += count
        return np.arange(self.count - count, self.count)

    def events(self, ids):
        amounts = self.rng.lognormal(4, 1, len(ids)).round(2).tolist()
        codes = self.rng.integers(0, 5, (len(ids), _CODES)).tolist()
        columns = zip(ids.tolist(), self.card_of(ids).tolist(), amounts, codes, strict=True)
        return [
            {"id": id, "card": card, "amount": amount}
            | {f"code{at}": "abcde"[it] for at, it in enumerate(code)}
            for id, card, amount, code in columns
        ]

    def records(self, values):
        count = len(values)
        encoded = list(map(msgspec.json.encode, values))
        return Records([0] * count, [_START_MS + self.count] * count, [None] * count, encoded)

    def pairs(self, labelled):
        """New events' ids, and their records, each followed by a label for one of these ids."""
        ids = self.next_ids(len(labelled))
        labels = ({"id": id, "label": int(id % 50 == 0)} for id in labelled.tolist())
        pairs = zip(self.events(ids), labels, strict=True)
        return ids, self.records([value for pair in pairs for value in pair])


def fill(task, payments, pending, after_batch):
    """Give the task so many waiting events, and return their ids.

    The first batch goes through the task. The rest go through the join and the history with ids
    and cards of their own, but repeat that batch's features and predictions.
    """
    trained = payments.events(payments.next_ids(_BATCH))
    task.process(payments.records([it | {"label": int(it["id"] % 50 == 0)} for it in trained]))
    join, deriver = task.core.join, task.core.deriver
    first, exported, store = payments.count, {}, join.store

    def keep_copy(parts):
        exported.update({name: it._replace(data=it.data.copy()) for name, it in parts.items()})
        store(parts)

    join.store = keep_copy
    batch = merge(payments.records(payments.events(payments.next_ids(_BATCH))))
    inputs = task.step(batch).inputs
    del join.store

    cards = np.arange(payments.cards)
    keys = np.concatenate(
        [_keys_of(task, cards[at : at + 100_000]) for at in range(0, len(cards), 100_000)]
    )
    for _ in range(pending // _BATCH - 1):
        ids = payments.next_ids(_BATCH)
        times_ms = _START_MS + ids
        kinds = inputs.kinds._replace(times_ms=times_ms, entity_keys=keys[payments.card_of(ids)])
        inputs = inputs._replace(ids=list(map(str, ids.tolist())), kinds=kinds)
        classes, most = task.learner.classes, task.stream.limits.max_classes
        plan = join.plan(inputs, times_ms, batch.records.timestamps, None, classes, most)
        deriver.history.enrich(plan.noted, times_ms, kinds.entity_keys)
        history = deriver.history.export_waiting(join.waiting_slots())
        deriver.release(np.arange(join.slots))
        store(exported | {HISTORY_PART: history})
        after_batch()
    return np.arange(first, payments.count)


def _keys_of(task, cards):
    reader = task.reader.extractor.kind_reader
    values = [reader.nothing._replace(entities={"card": str(card)}) for card in cards.tolist()]
    return reader.columns(values).entity_keys
