import numpy as np
import pytest

import tilecast as tc

NAN, INF = float("nan"), float("inf")
TIES = [0.5, 1.5, 0.25, 0.75, -0.5]
# What each mode makes of those, by IEEE 754 4.3, and its other names.
MODES = {
    "rne": ([0, 2, 0, 1, 0], "nearest-even CAST_RINT rint"),
    "rna": ([1, 2, 0, 1, -1], "nearest-away CAST_ROUND"),
    "rhb": ([1, 2, 0, 1, 0], "nearest-up"),
    "rtz": ([0, 1, 0, 0, 0], "toward-zero CAST_TRUNC trunc"),
    "rtm": ([0, 1, 0, 0, -1], "toward-negative CAST_FLOOR floor rdn down"),
    "rtp": ([1, 2, 1, 1, 0], "toward-positive CAST_CEIL ceil rup up"),
    "rto": ([1, 1, 1, 1, -1], "to-odd CAST_ODD odd"),
}
# A request, and its results under pto, ocp and ascend: one for each thing that a profile decides.
PROFILES = (
    (TIES, "s8", {}, ([0, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 2, 0, 1, 0])),
    (
        [8.5, 9.5, 8.25, 8.75, -8.5],
        "hif8",
        {},
        ([8, 10, 8, 9, -8], [8, 10, 8, 9, -8], [9, 10, 8, 9, -9]),
    ),
    ([NAN], "e4m3", {"saturate": True}, ([0], [NAN], [0])),
    ([INF, NAN], "s8", {}, ([-128, -128], [-128, -128], [127, 0])),
    ([INF], "fp32", {"saturate": True}, ([2.0**128 - 2.0**104],) * 2 + ([INF],)),
    ([1.75], "e8m0", {}, ([2], [2], [1])),
    ([16], "hif8", {"rounding": "hybrid"}, (None, None, [20])),
)


def test_each_profile_by_worked_values():
    for values, fmt, options, results in PROFILES:
        x = tc.asarray(np.float32(values))
        for profile, expected in zip(("pto", "ocp", "ascend"), results, strict=True):
            if expected is None:
                with pytest.raises(tc.ArgumentError, match="under the profile ascend"):
                    tc.convert(x, fmt, profile=profile, **options)
                continue
            y = tc.convert(x, fmt, profile=profile, **options)
            np.testing.assert_array_equal(y.tolist(), expected, f"{fmt} {options} {profile}")
            exact = [tc.exact.convert(c, "fp32", fmt, profile=profile, **options) for c in x.codes]
            assert [result.code for result in exact] == y.codes.tolist()


def test_each_name_of_a_mode():
    for mode, (expected, names) in MODES.items():
        for name in (mode, *names.split()):
            assert tc.convert(TIES, "s8", rounding=name).tolist() == expected, name
    assert tc.convert(np.float32(16), "hif8", rounding="CAST_HYBRID", profile="ascend").item() == 20
    assert tc.convert([1.0], "s8", rounding="sr", seed=0).tolist() == [1]
    assert tc.convert(TIES, "s8", rounding="CAST_NONE").tolist() == MODES["rtz"][0]


def test_the_flags_lie_where_ptos_status_has_them():
    q = tc.divide([1, 0, 1, 3e38, 1e-38, 1], [1, 0, 0, 0.1, 7, 3], element_flags=True)
    assert q.element_flags.tolist() == [0, 0x01, 0x02, 0x14, 0x18, 0x10]
    assert [int(tc.Flags[name]) for name in ("NONE", "NV", "DZ", "OF", "UF")] == [0, 1, 2, 4, 8]


def test_each_numbering_of_the_modes():
    numberings = {
        "rmode": "None RNE RTZ RTM RTP RNA RTO RHB",
        "cast": "None RNE RNA RTM RTP RTZ RTO",
        "scalar": "RNE RTM RTP RTZ RNE RNE RNE RNE",
    }
    for numbering, modes in numberings.items():
        for code, mode in enumerate(modes.split()):
            assert str(tc.pto.decode_rounding(code, numbering)) == mode
