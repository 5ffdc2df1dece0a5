"""Which addresses a stranger's URL may lead to."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python takes these for global: protocol assignments, 6to4 relays, and the address of Azure's own services.
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]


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
