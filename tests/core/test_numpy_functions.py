"""NumPy's functions on an Array, against the same functions on its values."""

import numpy as np
import pytest

import tilecast as tc

KEEP_THE_FORMAT = {
    "concatenate": lambda x: np.concatenate([x, x[:1]]),
    "stack": lambda x: np.stack((x, x), axis=-1),
    "hstack": lambda x: np.hstack([x, x]),
    "block": lambda x: np.block([[x, x], [x, x]]),
    "pad": lambda x: np.pad(x, (0, 2)),
    "pad with values": lambda x: np.pad(x, 1, constant_values=(1, -2)),
    "pad by reflection": lambda x: np.pad(x, 2, "reflect"),
    "where": lambda x: np.where(x > 0, x, -1),
    "reshape": lambda x: np.reshape(x, (2, -1)),
    "take": lambda x: np.take(x, [2, 0], axis=1),
    "take_along_axis": lambda x: np.take_along_axis(x, np.argsort(x, 1), 1),
    "split": lambda x: np.split(x, 2, axis=1)[1],
    "tile": lambda x: np.tile(x, 2),
    "repeat": lambda x: np.repeat(x, 2, 0),
    "roll": lambda x: np.roll(x, 1),
    "flip": np.flip,
    "transpose": np.transpose,
    "broadcast_to": lambda x: np.broadcast_to(x, (2, 3, 4)),
    "append": lambda x: np.append(x, [1, 2]),
    "insert": lambda x: np.insert(x, 1, 3, axis=0),
    "triu": np.triu,
    "zeros_like": np.zeros_like,
    "ones_like": np.ones_like,
    "full_like": lambda x: np.full_like(x, -3),
    "sort": np.sort,
    "max": lambda x: np.max(x, axis=0),
    "clip": lambda x: np.clip(x, -1, 2),
    "maximum": lambda x: np.maximum(x, 0),
    "abs": np.abs,
}
VALUES = np.random.default_rng(0).integers(-4, 5, (3, 4))


@pytest.mark.parametrize("name", KEEP_THE_FORMAT)
def test_moving_and_picking_keep_the_format(name):
    for fmt in ("bf16", "hif8", "e2m1", "s4", "fp64"):
        array = tc.convert(VALUES, fmt)
        result = KEEP_THE_FORMAT[name](array)
        assert result.format == array.format
        assert result.tolist() == KEEP_THE_FORMAT[name](VALUES).tolist()


def test_a_padded_array_is_written_in_its_format(tmp_path):
    np.pad(tc.from_codes([0x3F80, 0xFFC1], "bf16"), (0, 2)).tofile(tmp_path / "x.bin")
    assert (tmp_path / "x.bin").read_bytes().hex() == "803fc1ff00000000"


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: np.pad(x, 1, constant_values=n),
        lambda x, n: np.where(x > 1, x, n),
        lambda x, n: np.concatenate([x, [n]]),
        np.full_like,
        np.maximum,
        lambda x, n: np.clip(x, n, 6),
        lambda x, n: np.clip(x, 0, n),
    ],
)
@pytest.mark.parametrize("element_flags", [False, True])
def test_a_number_that_is_rounded_raises_the_flag(call, element_flags):
    array = tc.convert([1, 6], "e2m1x2", element_flags=element_flags)
    rounded, exact = call(array, 5), call(array, 4)
    assert rounded.tolist() == exact.tolist()
    assert rounded.flags == tc.Flags.NX and not exact.flags


def test_operands_that_are_not_joined_keep_their_own_types():
    array = tc.convert([0, 1, 2, 0], "bf16")
    first, second, number = np.atleast_2d(array, array.astype("s8"), 0.3)
    assert (first.format.name, second.format.name, number.tolist()) == ("BF16", "S8", [[0.3]])
    assert np.trim_zeros(array).tobytes().hex() == "803f0040"


def test_flags_move_with_their_elements():
    array = tc.convert([1, 0.3], "bf16", element_flags=True)
    assert np.pad(np.flip(array), 1).element_flags.tolist() == [0, tc.Flags.NX, 0, 0]
    assert not np.take(array, [0]).flags


@pytest.mark.parametrize(
    "function",
    [np.exp, np.mean, np.sum, np.cumsum, np.isnan, np.argmax, lambda x: np.append(x, np.ones(2))],
)
def test_other_functions_compute_on_the_values(function):
    array = tc.convert(VALUES / 3, "bf16")
    result, expected = function(array), function(array.to_numpy())
    assert (type(result), result.tobytes()) == (type(expected), expected.tobytes())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: np.concatenate([x, x.astype("fp16")]), "BF16 and FP16.*astype"),
        (lambda x: np.pad(x, 1, "mean"), "computes values"),
        (lambda x: np.pad(x.astype("e8m0"), 1), "E8M0 has no such value"),
        (lambda x: np.where(x > 1, x.astype("fp16"), -1e9), "beyond FP16"),
        (lambda x: np.copyto(x, 1), "cannot write into an Array"),
        (lambda x: np.exp(x, out=x), "cannot write into an Array"),
    ],
)
def test_what_would_lose_data_is_refused(call, message):
    with pytest.raises(tc.Error, match=message):
        call(tc.convert([1, 2], "bf16"))
