"""A record as a flat list of its values, whatever its encoding. The first is the record itself."""

import numpy as np

NULL, BOOLEAN, DOUBLE = 0, 1, 2
DIGITS = 3  # A whole number of any size, whose digits stand in the text.
LONG = 4  # A whole number in `whole`. Its `start` is its `Unit.per_day`, or 0, or -1 if dateless.
TEXT, OBJECT, ARRAY = 5, 6, 7  # Those from OBJECT on hold other values, which follow them.

MORE_VALUES = -4  # What a reader gives when its list is full.
NO_PARENT = -1
ITEM = -1  # The `name_start` of an array's item. Its `name_end` is its index.

VALUE = np.dtype(
    (
        np.record,
        [
            ("kind", np.int64),
            ("parent", np.int64),
            ("name_start", np.int64),
            ("name_end", np.int64),
            ("start", np.int64),  # Of a TEXT or of DIGITS.
            ("end", np.int64),
            ("whole", np.int64),  # Of an OBJECT or an ARRAY: how many it holds so far.
            ("number", np.float64),  # Of a BOOLEAN, and of every kind of number.
        ],
    )
)
