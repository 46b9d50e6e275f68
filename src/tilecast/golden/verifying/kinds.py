"""The ways in which two codes can differ."""

from tilecast._support.floors import StrEnum


class Kind(StrEnum):
    """How two codes differ, from the mildest up."""

    NAN_BITS = "nan_bits"
    ZERO_SIGN = "zero_sign"
    FLUSHED = "flushed"
    VALUE = "value"
    INFINITY = "infinity"
    NAN = "nan"
    INVALID = "invalid"


KINDS = tuple(Kind)
KIND_LABELS: dict[str, str] = {
    Kind.NAN_BITS: "another NaN code",
    Kind.ZERO_SIGN: "sign of zero",
    Kind.FLUSHED: "subnormal became zero",
    Kind.VALUE: "wrong value",
    Kind.INFINITY: "infinity on one side",
    Kind.NAN: "NaN on one side",
    Kind.INVALID: "invalid encoding",
}
