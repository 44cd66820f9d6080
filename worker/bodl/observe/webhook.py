"""Posts alerts to a webhook until it accepts them."""

import contextlib
import hashlib
import html
import json
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2
import structlog
import tenacity

import bodl
from bodl import logs
from bodl.errors import BodlError, SettingsError
from bodl.observe.forms import Form
from bodl.observe.sentences import describe_alert
from bodl.text import printable
from bodl_schemas import DriftAlert, to_json

_TIMEOUT_S = 10
_LONGEST_PAUSE_S = 60
_BACKOFF = tenacity.wait_exponential(multiplier=0.25)
_RETRIABLE = (408, 425, 429, *range(500, 600))
_SHOWN_CHARACTERS = 300  # Of the body of a refusal.

log = structlog.get_logger()


class _RetriableError(Exception):
    """Its arguments are the cause, and the seconds that `Retry-After` asked for."""


def idempotency_key(app: str, partition: int, offset: int, alert: DriftAlert) -> str:
    """The same for every delivery of the alert at this place in its topic."""
    return hashlib.sha256(f"{app} {partition} {offset} {to_json(alert)}".encode()).hexdigest()[:32]


def payload(form: Form, app: str, key: str, alert: DriftAlert) -> bytes:
    text = f"{app}: {describe_alert(alert)}"
    if form == "json":
        return to_json({**alert, "app": app, "text": text, "idempotency_key": key}).encode()
    # Slack reads mentions and links between angle brackets, even with its markup off.
    quiet = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
    return json.dumps({"text": html.escape(text, quote=False), **quiet}).encode()


class Webhook:
    """The address is treated as a secret, as Slack's are: only its host is ever shown."""

    def __init__(
        self,
        url: str,
        form: Form | None = None,
        headers: Mapping[str, str] | None = None,
        attempts: int | None = None,
    ) -> None:
        logs.conceal(url)
        try:
            parts, self._url = urlsplit(url.strip()), httpx2.URL(url.strip())
            if parts.port == 0 or not re.fullmatch(r"(?i)https?://[!-~]+", url.strip()):
                raise ValueError
            if not self._url.host:
                raise ValueError
        except (ValueError, httpx2.InvalidURL):
            raise SettingsError(
                "--webhook is not a usable URL. Give one that begins with https:// or http://, "
                "with spaces and other special characters percent-encoded."
            ) from None
        self.host, self._attempts = self._url.host, attempts
        self._form: Form = form or ("slack" if self.host == "hooks.slack.com" else "json")
        self._headers = httpx2.Headers({"Content-Type": "application/json"})
        self._headers["User-Agent"] = f"bodl/{bodl.__version__}"
        secrets = [self._url.password, parts.path[1:], *self._url.params.values()]
        for name, value in (headers or {}).items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+\n[ -~]*", f"{name}\n{value}", re.ASCII):
                raise SettingsError(f"The header {name} is not one line of ASCII. Correct it.")
            self._headers[name] = value.strip()
            secrets += value.split()[-1:]  # The token, without a scheme such as `Bearer`.
        self._secrets = [secret for secret in secrets if len(secret) >= logs.SHORTEST_SECRET]
        if "Authorization" in self._headers:  # It wins over a login in the URL.
            self._url = self._url.copy_with(userinfo=b"")

    def deliver(self, app: str, key: str, alert: DriftAlert, stop: threading.Event) -> bool:
        """True once the alert has been accepted; False if `stop` came first."""

        def pause(seconds: float) -> None:
            if stop.wait(seconds):
                raise InterruptedError

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RetriableError),
            stop=lambda state: state.attempt_number == self._attempts,
            wait=self._pause_s,
            sleep=pause,
            reraise=True,
        )
        try:
            retrying(self._post, key, payload(self._form, app, key, alert))
        except _RetriableError as error:
            raise self._failure(f"failed {self._attempts} times ({error.args[0]})") from None
        except InterruptedError:
            return False
        return True

    def _pause_s(self, state: Any) -> float:
        cause, asked_s = state.outcome.exception().args
        pause_s: float = min(max(_BACKOFF(state), asked_s), _LONGEST_PAUSE_S)
        if state.attempt_number != self._attempts:
            log.warning("The webhook failed", host=self.host, cause=cause, retry_s=pause_s)
        return pause_s

    def _post(self, key: str, body: bytes) -> None:
        """Follows no redirect: the POST would become a GET, and succeed without the alert."""
        self._headers["Idempotency-Key"] = key
        try:
            with httpx2.stream(
                "POST", self._url, content=body, headers=self._headers, timeout=_TIMEOUT_S
            ) as answer:
                if answer.is_success:
                    return
                cause = self._describe(answer)
        except httpx2.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self._failure(f"is not trusted ({error})") from None
            raise _RetriableError(str(error), 0) from None
        if answer.status_code not in _RETRIABLE:
            raise self._failure(f"answered {cause}")
        asked = answer.headers.get("Retry-After", "")
        raise _RetriableError(cause, float(asked) if asked.isdecimal() else 0)

    def _describe(self, answer: httpx2.Response) -> str:
        text = ""
        with contextlib.suppress(httpx2.HTTPError):
            text = next(answer.iter_text(), "")  # One read, as the body may have no end.
        for secret in self._secrets:  # Error pages often quote the request.
            text = text.replace(secret, logs.MASK)
        reason = printable(" ".join(text.split()), _SHOWN_CHARACTERS)
        return f"HTTP {answer.status_code}" + (f': "{reason}"' if reason else "")

    def _failure(self, what: str) -> BodlError:
        return BodlError(
            f"The webhook at {self.host} {what}. Check --webhook and --webhook-format, "
            "and run again: the alert is still waiting."
        )
