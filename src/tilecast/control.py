"""Rounding modes, exception flags and profiles."""

import enum
from dataclasses import dataclass

from tilecast._support.arguments import choose, get_whole_number
from tilecast._support.guesses import Advising, AdvisingEnum
from tilecast.errors import ArgumentError, ArgumentTypeError


class Flags(Advising, enum.IntFlag, metaclass=AdvisingEnum):
    """The IEEE 754 exception flags, at their positions in PTO's numeric status."""

    NONE = 0
    NV = 0x01  # invalid operation
    DZ = 0x02  # division by zero
    OF = 0x04  # overflow
    UF = 0x08  # underflow
    NX = 0x10  # inexact

    def __str__(self) -> str:
        return "+".join(str(flag.name) for flag in Flags if flag & self) or "none"

    def __format__(self, spec: str) -> str:  # before Python 3.11, an f-string shows the number
        return format(int(self), spec) if spec else str(self)


class _FlagAttribute:
    """Makes `flags.OF` say whether OF is set. Python would give `Flags.OF`, a true value."""

    def __init__(self, flag: Flags) -> None:
        self._flag = flag

    def __get__(self, flags: Flags | None, _owner: type) -> Flags:
        return self._flag if flags is None else flags & self._flag


for _name, _flag in Flags.__members__.items():
    type.__setattr__(Flags, _name, _FlagAttribute(_flag))  # an enum refuses a plain assignment


class Rounding(enum.Enum, metaclass=AdvisingEnum):
    """PTO's seven rounding modes. "Even" and "odd" refer to the last bit of the result's code."""

    RNE = "rne"  # nearest, ties to even
    RNA = "rna"  # nearest, ties away from zero
    RHB = "rhb"  # nearest, ties toward +infinity
    RTZ = "rtz"  # toward zero
    RTM = "rtm"  # toward -infinity
    RTP = "rtp"  # toward +infinity
    RTO = "rto"  # the odd neighbour when inexact

    def __str__(self) -> str:
        return self.name


class SpecialRounding(enum.Enum):
    """Modes that depend on more than the value. Only some conversions offer them."""

    HYBRID = "hybrid"
    STOCHASTIC = "stochastic"

    def __str__(self) -> str:
        return self.name


RoundingLike = Rounding | SpecialRounding | str | None

_OTHER_NAMES: dict[Rounding | SpecialRounding | None, str] = {
    Rounding.RNE: "nearest-even cast-rint rint",
    Rounding.RNA: "nearest-away cast-round",
    Rounding.RHB: "nearest-up",
    Rounding.RTZ: "toward-zero cast-trunc trunc",
    Rounding.RTM: "toward-negative cast-floor floor rdn down",
    Rounding.RTP: "toward-positive cast-ceil ceil rup up",
    Rounding.RTO: "to-odd cast-odd odd",
    SpecialRounding.HYBRID: "cast-hybrid",
    SpecialRounding.STOCHASTIC: "sr",
    None: "cast-none",
}
_MODES_BY_NAME = {
    name: mode
    for mode, names in _OTHER_NAMES.items()
    for name in names.split() + ([mode.value] if mode else [])
}
_ACCEPTED_MODES = (
    ", ".join(f"{mode.value} ({_OTHER_NAMES[mode].split()[0]})" for mode in Rounding)
    + ", or a vendor name such as CAST_RINT"
)


def parse_rounding(rounding: RoundingLike) -> Rounding | SpecialRounding | None:
    """The mode that `rounding` names; None asks for the operation's default."""
    if rounding is None or isinstance(rounding, Rounding | SpecialRounding):
        return rounding
    if not isinstance(rounding, str):
        raise ArgumentTypeError(
            f"rounding must be a name or a tilecast.Rounding, not {rounding!r} (PTO and "
            f"Ascend C number the modes in three different ways); use {_ACCEPTED_MODES}"
        )
    return choose(rounding, _MODES_BY_NAME, "rounding mode", _ACCEPTED_MODES)


def get_rounding(rounding: RoundingLike, default: Rounding = Rounding.RNE) -> Rounding:
    """Returns one of the seven modes, given the enum or any of its names."""
    mode = parse_rounding(rounding)
    if isinstance(mode, SpecialRounding):
        raise ArgumentError(f"this operation has no {mode} rounding; use {_ACCEPTED_MODES}")
    return mode or default


def get_seed(seed: object, mode: Rounding | SpecialRounding) -> int:
    """Checks the seed of stochastic rounding.

    There is no default, because calls that shared a seed by accident would have correlated errors.
    """
    if mode is not SpecialRounding.STOCHASTIC:
        if seed is not None:
            raise ArgumentError(f"a seed goes with stochastic rounding, not with {mode}")
        return 0
    if seed is None:
        raise ArgumentError("stochastic rounding needs a seed, a whole number from 0 to 2**64 - 1")
    return get_whole_number(seed, "seed", 0, (1 << 64) - 1)


@dataclass(frozen=True)
class Profile:
    """What a target decides where the standards leave a conversion open."""

    name: str
    float_to_integer_rounding: Rounding = Rounding.RTZ  # the default mode to an integer
    hif8_rounding: Rounding = Rounding.RNE  # the default mode to HiF8
    saturation_keeps_nan: bool = False  # if false, saturation turns a NaN into +0
    integer_specials_always_saturate: bool = False  # infinity clamps, and NaN gives 0
    wide_floats_saturate: bool = True  # if false, saturation to FP32 and FP64 is ignored
    e8m0_takes_exponent_field: bool = False  # if false, the logarithm is rounded
    offers_hybrid: bool = False


PTO = Profile("pto")  # the hardware numeric profile of PTO v0.58.3
OCP = Profile("ocp", saturation_keeps_nan=True)  # OCP FP8 v1.0, as ONNX and PyTorch read it
ASCEND = Profile(  # hicann/asc-devkit, the page Cast.md of the vector registers
    "ascend",
    float_to_integer_rounding=Rounding.RNE,
    hif8_rounding=Rounding.RNA,
    integer_specials_always_saturate=True,
    wide_floats_saturate=False,
    e8m0_takes_exponent_field=True,
    offers_hybrid=True,
)
PROFILES = {profile.name: profile for profile in (PTO, OCP, ASCEND)}


def get_profile(profile: Profile | str) -> Profile:
    if isinstance(profile, Profile):
        return profile
    accepted = f"{', '.join(PROFILES)} (the profile raw is only for tile instructions)"
    return choose(profile, PROFILES, "profile", accepted)
