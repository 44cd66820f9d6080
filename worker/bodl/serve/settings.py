"""What a user chooses about the HTTP server."""

from dataclasses import dataclass, field
from typing import Literal

from bodl.errors import SettingsError
from bodl.serve.loopback import is_loopback

Partitioner = Literal["murmur2", "crc32", "fnv1a"]

MOST_RECORDS = 1000  # In one request.
MOST_REASONS = 32


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    host: str = "127.0.0.1"
    port: int = 8080
    token: str | None = field(default=None, repr=False)
    max_body_bytes: int = 2**20
    max_stale_s: float | None = None  # Beyond this the server is not ready, though it answers.
    key_field: str | None = None
    partitioner: Partitioner = "murmur2"

    def __post_init__(self) -> None:
        if self.token is not None and not (
            self.token.isascii() and self.token.isprintable() and self.token.split() == [self.token]
        ):
            raise SettingsError(
                "--token is empty, or has spaces or characters outside ASCII. "
                "Give one word, such as the output of `openssl rand -hex 32`."
            )
        if self.token is None and not is_loopback(self.host):
            raise SettingsError(
                f"--host is {self.host!r}, and there is no token, so anyone who reaches the port "
                "could read any entity's history. Give --token or set BODL_TOKEN, for example to "
                "the output of `openssl rand -hex 32`. Or listen on 127.0.0.1."
            )
        if self.max_body_bytes < 1:
            raise SettingsError(f"--max-body-bytes is {self.max_body_bytes}. Give 1 or more.")
        if self.max_stale_s is not None and not self.max_stale_s > 0:
            raise SettingsError(f"--max-stale-s is {self.max_stale_s}. Give more than 0.")
