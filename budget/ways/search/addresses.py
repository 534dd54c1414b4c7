"""Which of a backend's URLs may be fetched: public http(s) addresses, and the private hosts that the owner names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from socket import SOCK_STREAM, getaddrinfo, inet_aton

Address = IPv4Address | IPv6Address

# No user name, backslash, escape or space comes before the path, since HTTP clients disagree on the host of such a URL.
_URL = re.compile(r"https?://(?:\[([\da-f:.]+)\]|([^\s/?#@\\%:\[\]]+))(?::\d*)?(?:[/?#].*)?", re.I)
_LOCAL_NAME = re.compile(r"[^.]*|.*\.(?:localhost|local|localdomain|internal|lan|home\.arpa)")
_OF_A_PROXY = ip_network("198.18.0.0/15")  # proxies such as Clash answer every name with an address from here
_NAT64 = ip_network("64:ff9b::/96")


class PrivateAddress(Exception):
    """A name that looks public stands for a private address."""


def looks_public(url: str, allowed: Sequence[str]) -> bool:
    """By its spelling alone, which takes no time."""
    if not (host := _host(url)) or _is_named(host, allowed):
        return bool(host)
    if address := _literal(host):
        return _may_reach(address, allowed)
    # A name such as "wiki" may still stand for an address in a network that is allowed.
    return not _LOCAL_NAME.fullmatch(host) or any("/" in entry for entry in allowed)


def leads_inside(url: str, allowed: Sequence[str]) -> bool:
    """Whether the name in a URL that looks public stands for any address that is not."""
    if _is_named(host := _host(url), allowed) or _literal(host):
        return False
    try:
        found = [ip_address(entry[4][0]) for entry in getaddrinfo(host, None, type=SOCK_STREAM)]
    except OSError:  # `fetch` may go through a proxy, which knows names that this host does not
        return bool(_LOCAL_NAME.fullmatch(host))
    return not all(address in _OF_A_PROXY or _may_reach(address, allowed) for address in found)


def _host(url: str) -> str:
    """As a resolver would get it; empty if the URL is not plainly http(s)."""
    with suppress(UnicodeError):
        if parts := _URL.fullmatch(url):
            return (parts[1] or parts[2].encode("idna").decode()).lower().rstrip(".")
    return ""


def _is_named(host: str, allowed: Sequence[str]) -> bool:
    return any(fnmatchcase(host, entry.lower()) for entry in allowed)


def _literal(host: str) -> Address | None:
    """An IPv4 address may be written as 127.1, 0x7f000001 or 2130706433 too."""
    with suppress(OSError, ValueError):
        return ip_address(host if ":" in host else inet_aton(host))
    return None


def _may_reach(address: Address, allowed: Sequence[str]) -> bool:
    if isinstance(address, IPv6Address):  # it may only be a wrapping for an IPv4 address
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    for entry in allowed:
        with suppress(ValueError):  # the entry is a name
            if address in ip_network(entry, strict=False):
                return True
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or is_site_local)
