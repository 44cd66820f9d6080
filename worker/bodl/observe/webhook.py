"""Posts alerts to a webhook until it accepts them."""

import base64
import hashlib
import html
import http.client
import itertools
import json
import re
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import structlog

import bodl
from bodl import logs
from bodl.errors import BodlError, SettingsError
from bodl.observe.sentences import describe_alert
from bodl_schemas import DriftAlert, to_json

Form = Literal["json", "slack"]

_TIMEOUT_S = 10
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 60
_PASSING = (408, 425, 429)  # And every 5xx.

log = structlog.get_logger()


class _Setback(NamedTuple):
    cause: str
    retry_after_s: float = 0


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST becomes a GET, which would succeed without the alert."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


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
            parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            if not re.fullmatch(r"[!-~]+", parts.geturl()):
                raise ValueError
        except ValueError:
            raise SettingsError(
                "--webhook is not a usable URL. Give one that begins with https:// or http://, "
                "with spaces and other special characters percent-encoded."
            ) from None
        self.host = parts.hostname
        self._form: Form = form or ("slack" if self.host == "hooks.slack.com" else "json")
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._attempts = attempts
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"bodl/{bodl.__version__}",
        }
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        for name, value in (headers or {}).items():
            if not re.fullmatch(r"[ -~]*", name + value):
                raise SettingsError(f"The header {name} is not one line of ASCII. Correct it.")
            self._headers[name] = value

    def deliver(self, app: str, key: str, alert: DriftAlert, stop: threading.Event) -> bool:
        """True once the alert has been accepted; False if `stop` came first."""
        request = urllib.request.Request(
            self._url,
            payload(self._form, app, key, alert),
            {**self._headers, "Idempotency-Key": key},
        )
        pause_s = _FIRST_PAUSE_S
        for attempt in itertools.count(1):
            if (setback := self._post(request)) is None:
                return True
            if attempt == self._attempts:
                raise self._failure(f"failed {attempt} times ({setback.cause})")
            wait_s = min(max(pause_s, setback.retry_after_s), _LONGEST_PAUSE_S)
            log.warning("The webhook failed", host=self.host, cause=setback.cause, retry_s=wait_s)
            if stop.wait(wait_s):
                break
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        return False

    def _post(self, request: urllib.request.Request) -> _Setback | None:
        try:
            self._opener.open(request, timeout=_TIMEOUT_S).close()
        except urllib.error.HTTPError as answer:
            answer.close()
            if answer.code < 500 and answer.code not in _PASSING:
                raise self._failure(f"answered HTTP {answer.code}") from None
            asked = answer.headers.get("Retry-After", "")
            return _Setback(f"HTTP {answer.code}", float(asked) if asked.isdecimal() else 0)
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise self._failure(f"is not trusted ({cause.verify_message})") from None
            return _Setback(str(cause))
        return None

    def _failure(self, what: str) -> BodlError:
        return BodlError(
            f"The webhook at {self.host} {what}. Check --webhook and --webhook-format, "
            "and run again: the alert is still waiting."
        )
