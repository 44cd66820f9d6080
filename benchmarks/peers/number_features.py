"""The features of `event_features` for a label that is a number: CSV SETUP RESULT.

A key's label shares become its mean labels, and each entity also has those by hour and by weekday.
"""

import csv
import gzip
import itertools
import json
import sys

import numpy as np
from event_features import (
    DAY_S,
    HOUR_S,
    MOST_CODE_VALUES,
    MOST_NUMBERS,
    MOST_PAIRS,
    Key,
    Labels,
    _ids,
    _numbers,
    _seconds,
    of_entity,
    of_pair,
)


def features(columns: dict[str, np.ndarray], setup: dict) -> dict[str, np.ndarray]:
    times, values = _seconds(columns.pop("time")), columns.pop("label").astype(float)
    delay_s = setup["delay_s"]
    arrivals = times + delay_s if delay_s else _seconds(columns.pop("label_time"))
    labels = Labels(values, times, arrivals)
    hours, weekdays = times // HOUR_S % 24, (times // DAY_S + 3) % 7
    entities = [Key(_ids(columns.pop(name)), times, labels) for name in setup["entity"]]
    numbers, codes = [], []
    for name, texts in columns.items():
        if name not in setup["categorical"] and (number := _numbers(texts)) is not None:
            numbers.append(number)
        else:
            codes.append(Key(_ids(texts), times, labels))
    made = [hours, weekdays, *numbers]
    for entity in entities:
        made += of_entity(entity, numbers[:MOST_NUMBERS])
        for part in (hours, weekdays):
            ids = np.where(entity.ids >= 0, entity.ids * 24 + part, -1)
            made += Key(ids, times, labels).label_shares()
    for code in codes:
        made += *code.label_shares(), code.gap(), code.rate(HOUR_S)
    pairs = [*itertools.combinations(entities, 2)]
    pairs += [(entity, code) for code in codes for entity in entities]
    for pair in pairs[:MOST_PAIRS]:
        made += of_pair(*pair)
    few = [code.ids for code in codes if code.ids.max() + 1 < MOST_CODE_VALUES]
    return {
        "numbers": np.stack(made, 1, dtype=np.float32),
        "codes": np.array(few, np.int32).reshape(len(few), len(times)).T,
        "time": times,
        "label": values,
        "known_from": labels.known_from,
    }


def main(path: str, setup_json: str, result_path: str) -> None:
    setup = json.loads(setup_json)
    with gzip.open(path, "rt", encoding="utf-8", newline="") as lines:
        header, *rows = itertools.islice(csv.reader(lines), setup["rows"] + 1)
    columns = dict(zip(header, map(np.array, zip(*rows, strict=True)), strict=True))
    np.savez(result_path, **features(columns, setup))


if __name__ == "__main__":
    main(*sys.argv[1:])
