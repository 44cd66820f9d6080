"""A dump of a topic reads as the topic does: a message gives its value, an envelope its payload."""

from collections.abc import Iterator

from bodl_producers.errors import Warn
from bodl_producers.formats.dumps import as_dumped
from bodl_producers.formats.rows import Objects, Record
from bodl_schemas import connect
from bodl_schemas.decimals import BadDecimal
from bodl_schemas.shapes import from_json_text


def without_envelopes(objects: Objects, warn: Warn, id_path: str | None) -> Objects:
    """With `id_path`, a message's key or header becomes its record's `id`."""

    def rows() -> Iterator[Record]:
        for number, record in objects.rows:
            own_id = {}
            if dumped := as_dumped(record):
                if dumped.value is None:
                    continue
                record = dumped.value
                own_id = {"id": dumped.beside_value.get(id_path)} if id_path else {}
            if not connect.is_envelope(record):
                yield number, record | own_id if own_id else record
                continue
            try:
                payload = connect.payload_of(record)
            except BadDecimal as error:
                warn(f"{objects.unit} {number} is left out, as {error}.")
                continue
            if isinstance(payload := from_json_text(payload), dict):
                yield number, payload | own_id
            else:
                warn(f"{objects.unit} {number} is left out, as its payload is not an object.")

    return objects._replace(rows=rows())
