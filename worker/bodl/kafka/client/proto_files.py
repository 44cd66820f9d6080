"""From a registry's Protobuf schema and its references to one complete descriptor set.

Confluent's registry gives a schema as a descriptor in base64. Others give only its .proto text,
which protoc compiles.
"""

import base64
import contextlib
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bodl.errors import BodlError
from bodl.read.codec.avro import UnusableSchema
from bodl.read.codec.protobuf import ProtobufSchema, require_extra
from bodl.read.codec.schema_source import RegistryUnavailable

_MAIN = "bodl-main.proto"
_PROTOC_TIMEOUT_S = 30
# Producers import these, Google's and Confluent's own, without registering them.
_BUILT_IN = ("google/protobuf/", "google/type/", "confluent/")
_GOOGLES_FILE = re.compile(r"google/(protobuf|type)/(\w+)\.proto")
# Java's text spells a map out with an option that protoc refuses. Another marks those messages.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\b")
_MARK = "no_standard_descriptor_accessor"
_IN_MEMORY = "/dev/shm"  # A container can write here even if its file system is read-only.


def protobuf_schema(text: str, references: Mapping[str, str]) -> ProtobufSchema:
    declares_entries = bool(_MAP_ENTRY.search(text))
    return ProtobufSchema(descriptor_set(text, references), counts_map_entries=declares_entries)


def descriptor_set(text: str, references: Mapping[str, str]) -> bytes:
    """`references` are texts by the name that imports them, innermost first."""
    require_extra("A Protobuf schema in the registry", "google.type", "grpc_tools")
    import confluent_kafka.schema_registry.protobuf  # noqa: F401  It loads the built-in files.

    files: dict[str, Any] = {}
    for name, source in {**references, _MAIN: text}.items():
        file = _parsed(source) or _compiled(source, files)
        file.name = name
        for imported in file.dependency:
            _add_built_in(imported, files)
        files.setdefault(name, file)
    return _serialized(files)


def _serialized(files: dict[str, Any]) -> bytes:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    return bytes(FileDescriptorSet(file=files.values()).SerializeToString())


def _parsed(source: str) -> Any:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message import DecodeError

    try:
        return FileDescriptorProto.FromString(base64.b64decode(source, validate=True))
    except (ValueError, DecodeError):
        return None


def _add_built_in(name: str, files: dict[str, Any]) -> None:
    """Add a file after those that it imports. An unknown one is left for the reader to miss."""
    from google.protobuf import descriptor_pool
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    if name in files or not name.startswith(_BUILT_IN):
        return
    if found := _GOOGLES_FILE.fullmatch(name):
        with contextlib.suppress(ImportError):  # Importing a file's module loads the file.
            importlib.import_module(f"google.{found[1]}.{found[2]}_pb2")
    try:
        known = descriptor_pool.Default().FindFileByName(name)
    except KeyError:
        return
    file = FileDescriptorProto.FromString(known.serialized_pb)
    for imported in file.dependency:
        _add_built_in(imported, files)
    files[name] = file


def _compiled(source: str, files: dict[str, Any]) -> Any:
    """Imports reach protoc as descriptors, so no name from the registry becomes a path."""
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    imports = dict(files)
    for quoted in source.replace("'", '"').split('"'):
        _add_built_in(quoted, imports)
    command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
    command += ["--descriptor_set_in=imports", "--descriptor_set_out=compiled", _MAIN]
    source, marked = _MAP_ENTRY.subn(f"option {_MARK} = true", source)
    try:
        with _scratch_folder() as scratch:
            folder = Path(scratch)
            (folder / _MAIN).write_bytes(source.encode(errors="replace"))
            (folder / "imports").write_bytes(_serialized(imports))
            done = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=_PROTOC_TIMEOUT_S
            )
            if done.returncode == 0:
                file = FileDescriptorSet.FromString((folder / "compiled").read_bytes()).file[0]
                _restore_map_entries(file.message_type if marked else ())
                return file
    except subprocess.TimeoutExpired:
        raise RegistryUnavailable(
            "Compiling a Protobuf schema took too long. Records wait while it is tried again."
        ) from None
    except OSError as error:
        raise _cannot_compile(error.strerror) from error
    lines = done.stderr.decode(errors="replace").splitlines()
    faults = [it for it in lines if it.startswith(_MAIN) and ": warning:" not in it]
    if not faults:  # Not the schema's fault, so no record is to be rejected for it.
        raise _cannot_compile(lines[-1] if lines else f"exit status {done.returncode}")
    raise UnusableSchema(faults[0].replace(f"{_MAIN}:", "line ", 1))


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="bodl-")
    except OSError:
        return tempfile.TemporaryDirectory(prefix="bodl-", dir=_IN_MEMORY)


def _restore_map_entries(messages: Any) -> None:
    for message in messages:
        if getattr(message.options, _MARK):
            message.options.map_entry = True
        _restore_map_entries(message.nested_type)


def _cannot_compile(cause: str | None) -> BodlError:
    return BodlError(
        f"The registry gives a Protobuf schema as text, and protoc could not be run on it "
        f"({cause}). Check that grpcio-tools is installed, and that TMPDIR can be written."
    )
