"""A Confluent Schema Registry, through Confluent's client. Safe to share between threads.

Only a clear "no such schema" is held against a record. Every other failure is an outage, which the
caller waits out: a dead letter would lose a good record, and a replay could not repeat it.
"""

import contextlib
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import structlog

from bodl import logs
from bodl.errors import SettingsError
from bodl.kafka.client.proto_files import protobuf_schema
from bodl.kafka.topics.names import TopicNames
from bodl.read.codec.avro import AvroSchema, UnusableSchema
from bodl.read.codec.json_schema import JsonSchema
from bodl.read.codec.schema_source import (
    Framing,
    RegistryUnavailable,
    UnknownSchema,
    WriterSchema,
)
from bodl_schemas import (
    DEAD_LETTER,
    DRIFT_ALERT,
    ESTIMATE,
    ESTIMATE_EXPLANATION,
    EXPLANATION,
    LOGGED_FEATURES,
    PREDICTION,
    Contract,
)
from bodl_schemas.framing import SCHEMA_ID_HEADER, registry_prefix

CACHED_SCHEMAS = 1000
_RECHECK_UNKNOWN_S = 5.0
_QUIET_AFTER_FAILURE_S = 0.25  # So that many waiting partitions do not each sit out a timeout.
_MAX_REFERENCES = 256
_LARGEST_ID = 2**31 - 1
_NOT_FOUND_CODES = (40401, 40402, 40403)  # The registry's own: subject, version, schema.
_NO_CODE = -1  # The client's, for an answer that is not the registry's JSON.
_SERIALIZED = "serialized"  # Asks for Protobuf as a descriptor. Other formats are not affected.
_REFUSALS = (403, 409, 422)  # Of a registration: not allowed, not compatible, read-only.

# The caller retries, between polls. These few keys are numbers to the client, and text to a user.
_DEFAULTS = {"timeout": 3.0, "max.retries": 0}
_NUMERIC = (*_DEFAULTS, "retries.wait.ms", "retries.max.wait.ms", "cache.capacity")

_log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class RegistrySettings:
    url: str = field(repr=False)  # Several may be given, with commas. It may hold a password.
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)  # For the client.
    id_in_header: bool = False  # Whether outputs name their schema in a header, not a prefix.

    def __post_init__(self) -> None:
        if not all(url.strip().startswith(("http://", "https://")) for url in self.url.split(",")):
            raise SettingsError("--registry-url is not an address. Give one such as https://HOST.")
        if any("@" in url.split("://", 1)[1].partition("/")[2] for url in self.url.split(",")):
            raise SettingsError(
                "The password in --registry-url has a slash, which ends the host's name. Write it "
                "as %2F, or give the credentials as the property basic.auth.user.info."
            )


class _Unknown(NamedTuple):
    why: str
    until: float


class _Download(NamedTuple):
    kind: str
    text: str
    references: dict[str, str]  # Texts by the name that refers to them, innermost first.


class Registry:
    def __init__(self, settings: RegistrySettings, topics: TopicNames) -> None:
        self._client = _open_client(settings)
        self._name = f"The schema registry at {logs.redact(settings.url)}"
        self._id_in_header = settings.id_in_header
        self._subjects = {
            PREDICTION: f"{topics.predictions}-value",
            ESTIMATE: f"{topics.predictions}-value",
            ESTIMATE_EXPLANATION: f"{topics.explanations}-value",
            DRIFT_ALERT: f"{topics.alerts}-value",
            EXPLANATION: f"{topics.explanations}-value",
            LOGGED_FEATURES: f"{topics.features}-value",
            DEAD_LETTER: f"{topics.dead_letters}-value",
        }
        self._lock = threading.Lock()
        self._schemas: OrderedDict[int | uuid.UUID, WriterSchema | _Unknown] = OrderedDict()
        self._framings: dict[Contract, Framing] = {}
        self._outage = ("", 0.0)  # What failed last, and until when not to ask again.

    def close(self) -> None:
        self._client.close()

    def check(self) -> None:
        """Refuse wrong credentials at the start. A registry that is merely away gets a warning."""
        try:
            with self._asking():
                self._client.get_schema_types()
        except RegistryUnavailable as error:
            if _status(error.__cause__) == 401:
                raise SettingsError(
                    f"{self._name} refused the credentials. Give them with "
                    "--registry-property basic.auth.user.info=USER:PASSWORD."
                ) from None
            _log.warning("The schema registry did not answer", reason=str(error))

    def writer_schema(self, schema_id: int | uuid.UUID) -> WriterSchema:
        with self._lock:
            found = self._schemas.get(schema_id, _Unknown("", 0.0))
        if isinstance(found, _Unknown) and found.until <= time.monotonic():
            try:
                found = self._fetch(schema_id)
            except UnknownSchema as error:
                found = _Unknown(str(error), time.monotonic() + _RECHECK_UNKNOWN_S)
        with self._lock:
            self._schemas[schema_id] = found
            self._schemas.move_to_end(schema_id)
            if len(self._schemas) > CACHED_SCHEMAS:
                self._schemas.popitem(last=False)
        if isinstance(found, _Unknown):
            raise UnknownSchema(found.why)
        return found

    def framing(self, contract: Contract) -> Framing:
        if contract not in self._framings:
            registered = self._register(contract)
            if not self._id_in_header:
                framing = Framing(registry_prefix(registered.schema_id))
            elif registered.guid:
                guid = registry_prefix(uuid.UUID(registered.guid))
                framing = Framing(b"", [(SCHEMA_ID_HEADER, guid)])
            else:
                raise SettingsError(
                    f"{self._name} gives its schemas no GUID, which the header form needs. "
                    "Run without --registry-id-in-header."
                )
            self._framings[contract] = framing
        return self._framings[contract]

    def _fetch(self, schema_id: int | uuid.UUID) -> WriterSchema:
        found = self._download_if_known(schema_id)
        if found is None:
            raise UnknownSchema(
                f"The registry has no schema {schema_id}, or lacks one that it refers to. "
                "Check that the producer and --registry-url use the same registry."
            )
        kind, text, references = found
        try:
            match kind:
                case "AVRO":
                    return AvroSchema(text, list(references.values()))
                case "JSON":
                    return JsonSchema(text, references)
                case "PROTOBUF":
                    return protobuf_schema(text, references)
        except UnusableSchema as error:
            raise UnknownSchema(f"Schema {schema_id} cannot be used: {str(error)[:200]}") from None
        raise UnknownSchema(f"Schema {schema_id} is {kind}. Send Avro, JSON or Protobuf.")

    def _download_if_known(self, schema_id: int | uuid.UUID) -> _Download | None:
        if isinstance(schema_id, int) and schema_id > _LARGEST_ID:
            return None
        for registry_is_up in (False, True):
            try:
                with self._asking():
                    return self._download(schema_id)
            except RegistryUnavailable as error:
                code = getattr(error.__cause__, "error_code", None)
                if code in _NOT_FOUND_CODES:
                    break
                if _status(error.__cause__) != 404:
                    raise
                # A registry that knows no GUIDs has no such route, and each has its code for that.
                if registry_is_up or (isinstance(schema_id, uuid.UUID) and code != _NO_CODE):
                    break
            # A proxy with no backend and a wrong path say 404 too, but they say it to everything.
            with self._asking():
                self._client.get_schema_types()
        return None

    def _download(self, schema_id: int | uuid.UUID) -> _Download:
        if isinstance(schema_id, int):
            schema = self._client.get_schema(schema_id, fmt=_SERIALIZED)
        else:
            schema = self._client.get_schema_by_guid(str(schema_id), fmt=_SERIALIZED)
        if not schema.schema_str:
            raise ValueError("its answer holds no schema")
        found = _Download(schema.schema_type or "AVRO", schema.schema_str, {})
        try:
            self._collect_references(schema, found.references, set())
        except Exception as error:
            if found.kind != "JSON" or _status(error) not in (403, 404):
                raise  # Only JSON can be read without them.
        return found

    def _collect_references(self, schema: Any, texts: dict[str, str], met: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name not in met and len(met) < _MAX_REFERENCES:
                met.add(reference.name)
                place = (reference.subject, reference.version)
                inner = self._client.get_version(*place, deleted=True, fmt=_SERIALIZED).schema
                self._collect_references(inner, texts, met)
                texts[reference.name] = inner.schema_str

    def _register(self, contract: Contract) -> Any:
        from confluent_kafka.schema_registry import Schema

        subject, schema = self._subjects[contract], Schema(contract.text, "AVRO")
        try:
            with self._asking():
                return self._client.register_schema_full_response(subject, schema)
        except RegistryUnavailable as error:
            if _status(error.__cause__) not in _REFUSALS:
                raise
            refusal = str(error.__cause__)
        try:  # Somebody with more rights may have registered it for us.
            with self._asking():
                return self._client.lookup_schema(subject, schema)
        except RegistryUnavailable as error:
            if _status(error.__cause__) not in (403, 404):
                raise
        raise SettingsError(
            f"{self._name} refused bodl's schema for {subject}: {refusal}. Register "
            f"{contract.name}.avsc under that subject, name another topic, or use "
            "`bodl run --output-format json`."
        )

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """Turns any failure into RegistryUnavailable, with the client's error as its cause."""
        complaint, quiet_until = self._outage
        if time.monotonic() < quiet_until:
            raise RegistryUnavailable(complaint)
        try:
            yield
        except Exception as error:  # Sockets, TLS, OAuth and JSON each raise their own.
            reason = logs.redact(str(error) or type(error).__name__)[:300]
            complaint = f"{self._name} is unavailable ({reason}). Records wait until it answers."
            if _status(error) == 404:
                complaint += " Check the path in --registry-url: Apicurio's is /apis/ccompat/v6."
            if _status(error) not in (404, *_REFUSALS):
                self._outage = (complaint, time.monotonic() + _QUIET_AFTER_FAILURE_S)
            raise RegistryUnavailable(complaint) from error
        finally:
            self._client.clear_caches()  # The client's own have no bound.


def _status(error: BaseException | None) -> int | None:
    return getattr(error, "http_status_code", None)


def _open_client(settings: RegistrySettings) -> Any:
    # Its HTTP stack is slow to import, and most runs have no registry.
    from confluent_kafka.schema_registry import SchemaRegistryClient

    try:
        given = {
            name: float(value) if name in _NUMERIC else value
            for name, value in settings.properties.items()
        }
        return SchemaRegistryClient(_DEFAULTS | given | {"url": settings.url})
    except (ValueError, TypeError, OSError) as error:
        raise SettingsError(
            f"The registry's settings cannot be used: {logs.redact(str(error))}. "
            "Check --registry-url and --registry-property."
        ) from None
