"""The part of Confluent's Schema Registry API that its Python client uses, on loopback."""

import base64
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class RegistryServer:
    def __init__(self):
        self.credentials = None  # "user:password", if it should ask for them.
        self.failure = None  # A (status, body) to give to every request, or "hang up".
        self.read_only = False
        self.not_found = (
            None  # A (status, body) for schemas that it lacks, in place of Confluent's.
        )
        self.requests = 0
        self.schemas = []
        self.subjects = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def register(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        schema_id = self.schemas.index(schema) + 1
        if schema_id not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(schema_id)
        return schema_id

    def answer(self, path, schema, authorization):
        self.requests += 1
        if self.failure:
            return self.failure
        expected = (
            self.credentials and f"Basic {base64.b64encode(self.credentials.encode()).decode()}"
        )
        if expected and authorization != expected:
            return _error(401, 401, "Unauthorized")
        match path:
            case ["schemas", "types"]:
                return 200, ["AVRO", "JSON", "PROTOBUF"]
            case ["schemas", "ids", number] if int(number) < 2**31:
                return self._describe(int(number))
            case ["schemas", "guids", guid]:
                return self._describe(uuid.UUID(guid).int)
            case ["subjects", _, "versions"] if schema and self.read_only:
                return _error(403, 40301, "User is denied operation Write on this subject")
            case ["subjects", subject, "versions"] if schema:
                return self._describe(self.register(subject, schema), subject)
            case ["subjects", subject, *_] if subject not in self.subjects:
                return _error(404, 40401, "Subject not found")
            case ["subjects", subject, "versions", version]:
                return self._describe(self.subjects[subject][int(version) - 1], subject)
            case ["subjects", subject] if schema in self.schemas:
                return self._describe(self.schemas.index(schema) + 1, subject)
        return _error(404, 404, "HTTP 404 Not Found")

    def _describe(self, schema_id, subject=None):
        if not 1 <= schema_id <= len(self.schemas):
            return self.not_found or _error(404, 40403, "Schema not found")
        body = self.schemas[schema_id - 1] | {
            "id": schema_id,
            "guid": str(uuid.UUID(int=schema_id)),
        }
        if body.get("schemaType") == "AVRO":
            del body["schemaType"]  # The real one leaves out the default.
        if subject:
            body |= {"subject": subject, "version": self.subjects[subject].index(schema_id) + 1}
        return 200, body


def _error(status, code, message):
    return status, {"error_code": code, "message": message}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
        schema = json.loads(content) if content else None
        answer = self.server.registry.answer(path, schema, self.headers.get("Authorization"))
        if answer == "hang up":
            return
        status, body = answer
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
