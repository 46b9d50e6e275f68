"""The bytes of device files, element by element, from the published index formulas."""

import numpy as np

import tilecast as tc


def random_array(fmt, shape, seed=0):
    """Valid codes of every kind, NaNs included."""
    fmt = tc.get_format(fmt)
    codes = np.random.default_rng(seed).integers(0, 1 << fmt.bits, shape, fmt.code_dtype)
    return tc.from_codes(np.asarray(codes & ~fmt.code_dtype.type(fmt.reserved_bits)), fmt)


def stored_by_formula(array, layout, width, pitch=None, fill=0):
    """A flat list. `width` is the fractal's, and `pitch` the row stride of ND and DN."""
    if layout in ("NZT", "DN"):
        turned = {"NZT": "NZ", "DN": "ND"}[layout]
        return stored_by_formula(np.swapaxes(array, -1, -2), turned, width, pitch, fill)
    rows, columns = array.shape[-2:]
    down, across = -(-rows // 16), -(-columns // width)
    pitch = pitch or columns
    stored = []
    for batch in np.ndindex(array.shape[:-2]):
        flat = [fill] * (rows * pitch if layout == "ND" else down * across * 16 * width)
        for r, values in enumerate(array[batch].tolist()):
            for c, value in enumerate(values):
                by_rows = (r // 16 * across + c // width) * 16 * width
                index = {
                    "ND": r * pitch + c,
                    "NZ": (c // width * 16 * down + r) * width + c % width,
                    "ZN": by_rows + c % width * 16 + r % 16,
                    "ZZ": by_rows + r % 16 * width + c % width,
                }[layout]
                flat[index] = value
        stored += flat
    return stored


def bytes_of(codes, bits, packed=True, high_first=False):
    if bits > 4 or not packed:
        return b"".join(code.to_bytes(max(bits // 8, 1), "little") for code in codes)
    pairs = zip(codes[::2], [*codes[1::2], 0], strict=False)
    return bytes(16 * a + b if high_first else a + 16 * b for a, b in pairs)
