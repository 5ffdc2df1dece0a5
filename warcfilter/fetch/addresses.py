"""Which addresses, ports and names a stranger's URL may lead to."""

import socket
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from publicsuffixlist import PublicSuffixList

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python takes these for global: protocol assignments, 6to4 relays, and the address of Azure's own services.
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]
_SPECIAL_DOMAINS = (".arpa", ".onion")
# fmt: off
BAD_PORTS = frozenset({
    0, 1, 7, 9, 11, 13, 15, 17, 19, 20, 21, 22, 23, 25, 37, 42, 43, 53, 69, 77, 79, 87, 95, 101, 102, 103, 104, 109,
    110, 111, 113, 115, 117, 119, 123, 135, 137, 139, 143, 161, 179, 389, 427, 465, 512, 513, 514, 515, 526, 530, 531,
    532, 540, 548, 554, 556, 563, 587, 601, 636, 989, 990, 993, 995, 1719, 1720, 1723, 2049, 3659, 4045, 4190, 5060,
    5061, 6000, 6566, 6665, 6666, 6667, 6668, 6669, 6679, 6697, 10080,
})
"""Browsers refuse these, since their services might take a request for a command (Fetch Standard, port blocking)."""
# fmt: on


def is_public(address: str) -> bool:
    """An IPv6 address that carries an IPv4 address is as public as that one."""
    return _is_public(ip_address(address.partition("%")[0]))


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in each for each in _NOT_PUBLIC)
    if address in _NAT64:
        return _is_public(IPv4Address(int(address) & 0xFFFFFFFF))
    if inner := address.ipv4_mapped or address.sixtofour:
        return _is_public(inner)
    return address in _GLOBAL_UNICAST and address.is_global and not address.teredo


def literal_address(host: str) -> str | None:
    """The address that a host spells, in any of the forms that resolvers take, such as `0x7f.1`."""
    with suppress(ValueError):
        return str(ip_address(host.strip("[]")))
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return "127.0.0.1" if f".{host}".endswith(".localhost") else None


def may_be_public(name: str) -> bool:
    """Whether a name lies below a real top-level domain. Behind a proxy, no more can be known of it."""
    return not name.endswith(_SPECIAL_DOMAINS) and "." in name and _suffixes().publicsuffix(name) is not None


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False, only_icann=True)
