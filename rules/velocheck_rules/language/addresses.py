"""IP addresses and networks. An IPv4 address that is mapped into IPv6 is always taken as IPv4."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from socket import AF_INET, AF_INET6, inet_pton

from velocheck_rules.values import Number

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# Systems disagree on what a leading zero means, so an address with one is no address.
_is_ipv4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}").fullmatch
_MAPPED = 0xFFFF

Address = tuple[int, int]
"""Its number of bits, which is 32 or 128, and its value."""


def parse_address(text: str) -> Address | None:
    text = text.strip()
    if _is_ipv4(text):
        return 32, int.from_bytes(inet_pton(AF_INET, text))
    if ":" in text:
        with suppress(OSError, ValueError):
            number = int.from_bytes(inet_pton(AF_INET6, text.partition("%")[0]))
            return (32, number & 0xFFFFFFFF) if number >> 32 == _MAPPED else (128, number)
    return None


def parse_network(text: str) -> tuple[int, int, int] | None:
    """The bits, the first address and the last of `10.0.0.0/8`, or of one address."""
    start, slash, prefix = text.partition("/")
    address = parse_address(start)
    if address is None or (slash and not (prefix.isascii() and prefix.isdigit() and len(prefix) <= 3)):
        return None
    bits, number = address
    free = (128 if ":" in start else 32) - int(prefix) if slash else 0
    return (bits, number >> free << free, number | (1 << free) - 1) if 0 <= free <= bits else None


def _spell(bits: int, number: int) -> str:
    return str(IPv4Address(number) if bits == 32 else IPv6Address(number))


def canonical_address(text: str) -> str | None:
    """The one spelling of an address, which for IPv6 is that of RFC 5952."""
    if _is_ipv4(text):
        return text
    address = parse_address(text)
    return address and _spell(*address)


def subnet(ip: str, prefix: Number, ipv6_prefix: Number | None = None) -> str | None:
    address = parse_address(ip)
    if address is None:
        return None
    bits, number = address
    prefix = prefix if bits == 32 or ipv6_prefix is None else ipv6_prefix
    if not 0 <= prefix <= bits or prefix != int(prefix):
        return None
    free = bits - int(prefix)
    return f"{_spell(bits, number >> free << free)}/{int(prefix)}"
