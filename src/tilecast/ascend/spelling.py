"""Arguments that have the vendor's name as well as ours, as `dst_type` has `format`."""

from typing import Any

from tilecast.errors import ArgumentError


class _Default:
    """Tells the vendor's default from the same value given by the caller."""


class DefaultName(_Default, str): ...


class DefaultNumber(_Default, int): ...


def uses_ours(name: str, given: Any, vendor_name: str, vendor_given: Any) -> bool:
    """Whether our spelling was given. Both together are refused, even if they agree."""
    if given is not None and not isinstance(vendor_given, _Default):
        raise ArgumentError(f"{name} and {vendor_name} are one argument; give only one of them")
    return given is not None
