"""What counts as this machine. Names are not looked up, as their owner can change the answer."""

import functools
import ipaddress
import re

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[^\]]*)\]|(?P<name>[^:]*))(?::(?P<port>[0-9]+))?")


@functools.lru_cache(maxsize=16)  # It is asked for every request.
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.")


def is_local_request(host: str | None, origin: str | None) -> bool:
    """Whether these headers rule out a web page that calls us through its visitor's browser.

    A page that points its own name at 127.0.0.1 has that name in `Host`. Any other is in `Origin`.
    The port need not be ours, as a tunnel changes it.
    """
    if host is None:  # No browser leaves it out.
        return origin is None
    port = _port_if_local(host)
    if port is None or origin is None:
        return port is not None
    scheme, _, authority = origin.partition("://")
    return scheme in ("http", "https") and _port_if_local(authority) == port


def _port_if_local(authority: str) -> str | None:
    found = _AUTHORITY.fullmatch(authority)
    if found and is_loopback(found["v6"] or found["name"] or ""):
        return found["port"] or ""
    return None
