"""Compiled batch codecs: JSON and Avro of any layout in, Predictions out.

They are only a short cut. The reader accepts a record if it is sure of the plain path's answer,
and otherwise declines it, so every error and every oddity is the plain path's to handle.

A record is read in three steps, which `rows.py` drives:

1. `json_in.py` or `avro_in.py` lists its values (`values.py`).
2. `paths.py` names each value and looks up its role. The plain code decided that role, once for
   each path (`path_plan.py`).
3. `fields.py` makes the values an id, a label, features, a time, entities and texts, unless
   `unusual.py` finds that one may stand for another.

Kernels have no bounds checks: each reading function takes the position `at` and the record's `end`,
touches nothing at or past `end`, and returns the next position or DECLINED.
"""
