"""A dump of a topic reads as the topic does: a message gives its value, an envelope its payload."""

from collections.abc import Iterator

from bodl_producers.errors import Warn
from bodl_producers.formats.dumps import as_dumped
from bodl_producers.formats.rows import Admitted, Objects, Record, Stamped
from bodl_producers.options import SourceOptions
from bodl_schemas import connect
from bodl_schemas.decimals import BadDecimal
from bodl_schemas.shapes import from_json_text


def without_envelopes(objects: Objects, warn: Warn, options: SourceOptions) -> Objects:
    """With a `message_id`, a message's key or header becomes its record's `id`."""
    id_path, events = options.message_id, options.events

    def rows() -> Iterator[Record]:
        for number, record in objects.rows:
            own_id, is_admitted = {}, False
            if dumped := as_dumped(record):
                if dumped.value is None:
                    continue
                record = dumped.value
                own_id = {"id": dumped.beside_value.get(id_path)} if id_path else {}
                if events.beside_conditions:
                    is_admitted = events.admits(dumped.beside_value.get)
            if connect.is_envelope(record):
                try:
                    record = from_json_text(connect.payload_of(record))
                except BadDecimal as error:
                    warn(f"{objects.unit} {number} is left out, as {error}.")
                    continue
                if not isinstance(record, dict):
                    warn(f"{objects.unit} {number} is left out, as its payload is not an object.")
                    continue
            record = record | own_id if own_id else record
            if dumped:
                record = (Admitted if is_admitted else Stamped)(record).at(dumped.timestamp_ms)
            yield number, record

    return objects._replace(rows=rows())
