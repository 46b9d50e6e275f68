"""Goldens, and dumps of kernels that move their data wrongly. Plain NumPy, and no tilecast."""

import numpy as np


def golden_of(kind, shape, seeded):
    if kind == "digits":  # as the vendor's tests draw them
        return seeded.integers(1, 10, shape).astype(np.float16)
    if kind == "counting":
        return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    if kind in ("uint8", "int64"):
        return np.frombuffer(seeded.bytes(8 * np.prod(shape)), kind)[: np.prod(shape)].reshape(
            shape
        )
    return seeded.normal(size=shape).astype(kind)


KINDS = ("float32", "float16", "uint8", "digits", "int64", "counting")


def nz(x):
    width = 32 // x.itemsize
    return np.concatenate([x[:, c : c + width].ravel() for c in range(0, x.shape[1], width)])


def zn(x):
    width = 32 // x.itemsize
    corners = [(r, c) for r in range(0, len(x), 16) for c in range(0, x.shape[1], width)]
    return np.concatenate([x[r : r + 16, c : c + width].T.ravel() for r, c in corners])


def restrided(x, read, write):
    """A row is copied from every `read` elements to every `write`."""
    (rows, columns), flat = x.shape, np.concatenate([x.ravel(), np.zeros(4 * x.size, x.dtype)])
    out = np.zeros_like(flat)
    for row in range(rows):
        out[row * write : row * write + columns] = flat[row * read : row * read + columns]
    return out[: x.size]


def late(x, count):
    return np.concatenate([np.zeros(count, x.dtype), x.ravel()[:-count]])


def late_bytes(x, count):
    return np.frombuffer(bytes(count) + x.tobytes()[:-count], x.dtype)


def tiles_transposed(x):
    return np.block(
        [[t.T for t in np.hsplit(band, x.shape[1] // 16)] for band in np.vsplit(x, len(x) // 16)]
    )


def every_other_stale(x):
    tiles = x.reshape(-1, 128).copy()
    tiles[1::2] = tiles[::2]
    return tiles


# Of a 64x96 golden: the dump, the move's name, and words that its sentence must have.
WHOLE = {
    "late": (lambda x: late(x, 5), "shift", "shifted 5 elements"),
    "early": (lambda x: late(x.ravel()[::-1], 777)[::-1], "shift", "777 elements"),
    "rolled": (lambda x: np.roll(x.ravel(), 300), "rotation", "300 elements toward its end"),
    "rows rolled": (lambda x: np.roll(x, -7, axis=1), "rotation", "7 elements toward its start"),
    "transposed": (lambda x: x.T, "layout", "transposed"),
    "nz": (nz, "layout", "NZ layout"),
    "zn": (zn, "layout", "ZN layout"),
    "tiles transposed": (tiles_transposed, "layout", "16x16 tile is transposed"),
    "read stride": (
        lambda x: restrided(x, 113, 96),
        "stride",
        "113 elements apart in the golden start 96",
    ),
    "write stride": (
        lambda x: restrided(x, 96, 128),
        "stride",
        "96 elements apart in the golden start 128",
    ),
    "short stride": (
        lambda x: restrided(x, 96, 80),
        "stride",
        "96 elements apart in the golden start 80",
    ),
    "first row": (lambda x: np.tile(x[:1], (64, 1)), "repeat", "again and again"),
    "first tile": (lambda x: np.tile(x[:16, :32], (4, 3)), "repeat", "16x32 tile"),
    "double buffer": (every_other_stale, "repeat", "128 elements"),
    "pairs": (lambda x: x.reshape(-1, 2)[:, ::-1], "swap", "changed places"),
    "mirrored": (lambda x: x[:, ::-1], "reversal", "each row"),
    "upside down": (lambda x: x[::-1], "reversal", "rows of 96"),
}
NEED_A_SHAPE = ("rows rolled", "tiles transposed", "first tile", "mirrored")


def with_faults(golden, count, seeded):
    """Spoils `count` tiles of 16x32, each in its own way.

    Returns the dump, and for each element the flat place that it came from: -1 for one that was
    never written, and -2 for noise.
    """
    places = np.arange(golden.size).reshape(golden.shape)
    origin, dump = places.copy(), golden.copy()
    corners = [(r, c) for r in range(0, len(golden), 16) for c in range(0, golden.shape[1], 32)]
    for number in seeded.permutation(len(corners))[:count]:
        r, c = corners[number]
        tile = np.s_[r : r + 16, c : c + 32]
        fault = seeded.choice(["stale", "shift", "unwritten", "noise", "bytes"])
        if fault == "stale":
            r, c = corners[number - seeded.integers(1, len(corners))]
            origin[tile] = places[r : r + 16, c : c + 32]
        elif fault == "shift":
            origin[tile] += seeded.integers(1, 200) * (1 if 2 * r < len(golden) else -1)
        dump[tile] = golden.ravel()[origin[tile]]
        if fault == "unwritten":
            origin[tile], dump[tile] = -1, 0
        elif fault == "noise":
            origin[tile], dump[tile] = -2, seeded.choice(golden.ravel(), (16, 32))
        elif fault == "bytes":
            dump[tile] = golden[tile].byteswap()
    return dump, origin
