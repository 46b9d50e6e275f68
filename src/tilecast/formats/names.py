"""Finding a format by any of the names that users know it under."""

from typing import Any

import numpy as np

from tilecast._support.arguments import plain_name
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import catalog
from tilecast.formats.base import Format
from tilecast.formats.blocks import find_block_format

# A Format, a name, or a NumPy, ml_dtypes, en_dtypes or torch dtype.
FormatLike = Any

# The first name is the dtype's, where NumPy, ml_dtypes or en_dtypes has the type.
_OTHER_NAMES: dict[Format, str] = {
    catalog.FP64: "float64 f64 double acl_double",
    catalog.FP32: "float32 f32 single torch.float acl_float",
    catalog.TF32: "tfloat32",
    catalog.HF32: "hfloat32",
    catalog.FP16: "float16 f16 half acl_float16",
    catalog.BF16: "bfloat16 acl_bf16",
    catalog.HIF8: "hifloat8 acl_hifloat8",
    catalog.E4M3: "float8_e4m3fn e4m3fn fp8_e4m3 fp8_e4m3fn f8_e4m3 acl_float8_e4m3fn",
    catalog.E5M2: "float8_e5m2 fp8_e5m2 f8_e5m2 acl_float8_e5m2",
    catalog.E3M2: "float6_e3m2fn float6_e3m2 fp6_e3m2 acl_float6_e3m2",
    catalog.E2M3: "float6_e2m3fn float6_e2m3 fp6_e2m3 acl_float6_e2m3",
    catalog.E2M1X2: "float4_e2m1fn e2m1 float4_e2m1 float4_e2m1fn_x2 fp4_e2m1 acl_float4_e2m1",
    catalog.E1M2X2: "float4_e1m2 e1m2 fp4_e1m2 acl_float4_e1m2",
    catalog.E8M0: "float8_e8m0fnu float8_e8m0 fp8_e8m0 f8_e8m0 acl_float8_e8m0",
    catalog.HIF4X2: "hifloat4x2 acl_hifloat4",  # hif4 and hifloat4 name the block format
    catalog.S64: "int64 i64 torch.long acl_int64",
    catalog.S32: "int32 i32 torch.int acl_int32",
    catalog.S16: "int16 i16 torch.short acl_int16",
    catalog.S8: "int8 i8 acl_int8",
    catalog.S4X2: "int4 s4 i4 acl_int4",
    catalog.U64: "uint64 acl_uint64",
    catalog.U32: "uint32 acl_uint32",
    catalog.U16: "uint16 acl_uint16",
    catalog.U8: "uint8 acl_uint8",
    catalog.U4X2: "uint4 u4",
    catalog.E6M2: "",
    catalog.E4M3FNUZ: "float8_e4m3fnuz fp8_e4m3fnuz f8_e4m3fnuz",
    catalog.E5M2FNUZ: "float8_e5m2fnuz fp8_e5m2fnuz f8_e5m2fnuz",
    catalog.E4M3B11FNUZ: "float8_e4m3b11fnuz",
}
_BY_NAME = {
    name: fmt for fmt, names in _OTHER_NAMES.items() for name in (fmt.name.lower(), *names.split())
}
# The C types of Ascend C and of PTO's tile library. These are not looked for in file names, and a
# user's own format may take one as its name.
_C_NAMES: dict[Format, str] = {
    catalog.FP32: "float32_t",
    catalog.FP16: "float16_t",
    catalog.BF16: "bfloat16_t",
    catalog.HIF8: "hifloat8_t",
    catalog.E4M3: "float8_e4m3_t fp8_e4m3fn_t mx_fp8_e4m3_t",
    catalog.E5M2: "float8_e5m2_t fp8_e5m2_t mx_fp8_e5m2_t",
    catalog.E2M1X2: "float4_e2m1x2_t fp4x2_e2m1_t",
    catalog.E1M2X2: "float4_e1m2x2_t fp4x2_e1m2_t",
    catalog.E8M0: "float8_e8m0_t fp8_e8m0_t mx_fp8_e8m0_t",
    catalog.HIF4X2: "hifloat4x2_t",
    catalog.S4X2: "int4b_t int4x2_t",
    catalog.U4X2: "uint4b_t",
    **{
        x: f"{_OTHER_NAMES[x].split()[0]}_t" for x in catalog.FORMATS if x.is_integer and x.bits > 4
    },
}
_BY_C_NAME = {name: fmt for fmt, names in _C_NAMES.items() for name in names.split()}
# The graph engine's names, such as ge::DT_FLOAT16, are ACL's with another prefix.
_BY_C_NAME |= {f"dt_{x[4:]}": fmt for x, fmt in _BY_NAME.items() if x.startswith("acl_")}
_LIBRARIES = ("torch.", "numpy.", "np.", "ml_dtypes.", "en_dtypes.")
_ABSTRACT_TYPES = (
    *("generic", "number", "flexible", "character"),
    *("integer", "signedinteger", "unsignedinteger", "inexact", "floating", "complexfloating"),
)
_AMBIGUOUS = {
    "float": "float is FP64 in NumPy and FP32 in torch",
    "int": "int is S64 in NumPy and S32 in torch",
    "float8_e4m3": "ml_dtypes' float8_e4m3 has infinities; PTO's E4M3 is float8_e4m3fn",
    "fp8": "there are several 8-bit floats",
    "fp6": "there are two 6-bit floats",
    "fp4": "there are several 4-bit floats",
}
ACCEPTED_FORMATS = ", ".join(fmt.name for fmt in catalog.FORMATS + catalog.OTHER_FORMATS)


def other_names(fmt: Format) -> list[str]:
    return _OTHER_NAMES.get(fmt, "").split()


def find_format(name: str) -> Format | None:
    name = plain_name(name)
    return _BY_NAME.get(name) or _BY_NAME.get(_without_library(name))


def get_format(format: FormatLike) -> Format:
    """The format with this name or dtype.

    Takes PTO names (E2M1X2), short ones (e2m1), and those of NumPy, ml_dtypes, en_dtypes,
    torch, ACL, the graph engine (DT_BF16) and Ascend C (bfloat16_t), in any case.
    """
    if isinstance(format, Format):
        return format
    name = _name_of(format)
    found = find_format(name) or _BY_C_NAME.get(plain_name(name))
    if found is None:
        _refuse_block_format(name)
        reason = _AMBIGUOUS.get(_without_library(plain_name(name)))
        raise ArgumentError(
            f"unknown type {name!r}{f' ({reason})' if reason else ''}; use one of "
            f"{ACCEPTED_FORMATS}, or its NumPy, ml_dtypes, torch, ACL or C name"
        )
    return found


def _refuse_block_format(format: object) -> None:
    if block_format := find_block_format(format):
        raise ArgumentError(
            f"{block_format} is a block format, not an element type. Make it with "
            f"tilecast.block_quantize or 'tilecast convert --to {block_format}', and read it with "
            f"tilecast.load_blocks. Its elements without their scales are {block_format.element}"
        )


def _without_library(name: str) -> str:
    return name.partition(".")[2] if name.startswith(_LIBRARIES) else name


def _name_of(format: object) -> str:
    if isinstance(format, str):
        return format
    if type(format).__module__ == "torch" and type(format).__name__ == "dtype":
        return str(format)
    # Older NumPy would pick a dtype for an abstract type such as numpy.floating.
    is_abstract = isinstance(format, type) and format.__name__ in _ABSTRACT_TYPES
    if isinstance(format, np.dtype | type) and not is_abstract:
        return str(np.dtype(format).name)
    _refuse_block_format(format)
    raise ArgumentTypeError(
        f"a type is given by name or dtype, not as {format!r}; use one of {ACCEPTED_FORMATS}"
    )
