"""What a partition task asks of a schema registry. The I/O is somebody else's."""

import uuid
from typing import NamedTuple, Protocol

from bodl.errors import BodlError
from bodl.read.codec.avro import AvroSchema
from bodl.read.codec.json_schema import JsonSchema
from bodl.read.codec.protobuf import ProtobufSchema
from bodl.read.records import Headers
from bodl_schemas import Contract

WriterSchema = AvroSchema | JsonSchema | ProtobufSchema


class RegistryUnavailable(BodlError):
    """The registry cannot answer now. No record is at fault: wait, and repeat the call."""


class UnknownSchema(Exception):
    """The registry answered, and has no schema of this id that we can read. Says why."""


class Framing(NamedTuple):
    """How an output names its schema."""

    prefix: bytes
    headers: Headers | None = None


class SchemaSource(Protocol):
    """Both methods may raise RegistryUnavailable."""

    def writer_schema(self, schema_id: int | uuid.UUID) -> WriterSchema:
        """The schema of that id. May raise UnknownSchema."""

    def framing(self, contract: Contract) -> Framing:
        """How to frame one of our outputs."""
