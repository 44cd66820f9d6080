"""The features of `event_features` for a label that is a number: CSV SETUP RESULT.

A key's label shares become its mean labels, and each entity also has those by hour and by weekday.
"""

import sys

import numpy as np
from event_features import (
    DAY_S,
    HOUR_S,
    MOST_NUMBERS,
    Key,
    Labels,
    _ids,
    _numbers,
    _seconds,
    main,
    of_entity,
    with_codes_and_pairs,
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
    return with_codes_and_pairs(made, entities, codes, times, labels)


if __name__ == "__main__":
    main(features, *sys.argv[1:])
