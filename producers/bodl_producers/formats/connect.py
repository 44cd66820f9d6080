"""A dump of a Kafka Connect topic reads as the topic does: each envelope gives its payload."""

import dataclasses
from collections.abc import Iterator, Sequence

from bodl_producers.errors import Warn
from bodl_producers.formats.rows import Objects, Record
from bodl_producers.options import SourceOptions
from bodl_schemas import connect
from bodl_schemas.decimals import BadDecimal
from bodl_schemas.fields import matches


def without_envelopes(objects: Objects, options: SourceOptions, warn: Warn) -> Objects:
    names_payload = connect.names_payload(dataclasses.astuple(options))

    def rows() -> Iterator[Record]:
        for number, record in objects.rows:
            if not connect.is_envelope(record):
                yield number, record
                continue
            try:
                payload = connect.payload_of(record)
            except BadDecimal as error:
                warn(f"{objects.unit} {number} is left out, as {error}.")
                continue
            if isinstance(payload, dict):
                yield (
                    number,
                    {connect.PAYLOAD: payload} if names_payload else connect.Payload(payload),
                )
            else:
                warn(f"{objects.unit} {number} is left out, as its payload is not an object.")

    return objects._replace(rows=rows())


def options_for_payloads(options: SourceOptions, paths: Sequence[str]) -> SourceOptions:
    """`*.x` also names the payload's `x`. A pattern that names nothing stays, to be reported."""

    def inside(patterns: Sequence[str]) -> tuple[str, ...]:
        found: list[str] = []
        for pattern in patterns:
            readings = connect.patterns_inside((pattern,))
            found += [it for it in readings if matches([it], *paths)] or [pattern]
        return tuple(found)

    features, ignore, numeric = map(inside, (options.features, options.ignore, options.numeric))
    return dataclasses.replace(options, features=features, ignore=ignore, numeric=numeric)
