"""A server's address, which a study file states and no stored file may."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from limen.errors import ConfigError

# Not OPENAI_API_KEY, since a study that someone else wrote can name any address.
KEY_VARIABLE = "LIMEN_SERVER_KEY"


def checked_address(address: object) -> str:
    """The message never quotes it, since it may hold a password."""
    try:
        parts = urlsplit(address if isinstance(address, str) else "")
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    text = str(address)
    if any(mark in text for mark in "@?#"):
        raise ConfigError(
            "A server's address may hold no user name, password or query. "
            f"Put its key in the environment variable {KEY_VARIABLE}."
        )
    if not is_address or not text.isprintable() or " " in text:
        raise ConfigError("`server` is no address. Write it as in http://127.0.0.1:8000/v1.")
    return text


def is_loopback(host: str) -> bool:
    """Whether it names this machine. 0.0.0.0 does, and servers print it as their address."""
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"
