"""Headers in their compact forms read like the lists that they were made from."""

import random

import pytest

from bodl.read.headers import SingleHeader, compacted, may_have
from bodl.read.merge import InputPartition, Run, merge_runs, sequence_numbers
from bodl.read.records import concatenated
from bodl_schemas import SEQUENCE_HEADER
from tests.core.helpers import messages

ODD_VALUES = [None, b"", b"-1", b" 1", b"1_0", b"9" * 18, b"0" * 19]
ODD_HEADERS = [None, [], [("other", b"1")], [(SEQUENCE_HEADER, b"1"), (SEQUENCE_HEADER, b"2")]]


def random_records(rng):
    count = rng.randint(1, 6)
    name = rng.choice([SEQUENCE_HEADER] * 3 + ["other", None])
    headers = [name and [(name, b"%d" % rng.randrange(50))] for _ in range(count)]
    if rng.random() < 0.4:
        odd = ODD_HEADERS + [[(SEQUENCE_HEADER, value)] for value in ODD_VALUES]
        headers[rng.randrange(count)] = rng.choice(odd)
    return messages([rng.randbytes(4) for _ in headers], timestamps=[5] * count, headers=headers)


def as_lists(records):
    return [list(headers or ()) for headers in records.all_headers()]


@pytest.mark.parametrize("seed", range(3))
def test_compact_headers_cut_join_and_merge_like_plain_ones(seed):
    rng = random.Random(seed)
    for _ in range(300):
        plain = [random_records(rng) for _ in range(3)]
        compact = [it._replace(headers=compacted(it.headers)) for it in plain]
        sources = [InputPartition(0, 0), InputPartition(0, 1), InputPartition(1, 0)]
        for source, ours, theirs in zip(sources, compact, plain, strict=True):
            assert sequence_numbers(ours, source) == sequence_numbers(theirs, source)
            assert list(ours.headers_at(0) or ()) == as_lists(theirs)[0]
        assert as_lists(concatenated(compact).cut(1, -1)) == as_lists(concatenated(plain))[1:-1]
        ours, theirs = (merge_runs(list(map(Run, sources, it))).records for it in (compact, plain))
        assert (ours.values, as_lists(ours)) == (theirs.values, as_lists(theirs))
        for name in {name for headers in as_lists(theirs) for name, _ in headers}:
            assert may_have(ours.headers, name)


def test_the_usual_headers_rule_other_names_out():
    assert compacted([None, []]) is None and not may_have(None, "a")
    column = compacted([[("a", b"1")], [("a", None)]])
    assert isinstance(column, SingleHeader) and not may_have(column, "b")
