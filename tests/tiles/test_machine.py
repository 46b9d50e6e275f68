"""Registers, status, profiles, and TCVT, TQUANT and TDEQUANT."""

import copy
import itertools
import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from support.shared import vector_rows
from support.vectors_by import expected

import tilecast as tc
from tilecast import pto
from tilecast.pto import Machine, Tile

NX, NV, OF = tc.Flags.NX, tc.Flags.NV, tc.Flags.OF
LAYOUT_CODES = {
    **{0: "ND ND", 1: "ND DN", 3: "ND ZN", 4: "ND NZ", 6: "DN ND", 8: "DN ZN", 9: "DN NZ"},
    **{17: "ZN ND", 18: "ZN DN", 20: "ZN NZ", 27: "NZ ND", 28: "NZ DN", 30: "NZ ZN"},
}


def holding(values, profile="pto", **options):
    machine = Machine(profile)
    machine["T0"] = Tile.from_array(values, **{"shape": (16, 16), **options})
    return machine


def state(machine):
    return machine.status, {name: machine[name].copy() for name in machine}


@pytest.mark.parametrize("name", ["quantize.csv", "dequantize.csv"])
def test_the_instructions_give_the_specifications_results(name, engine):
    for row in vector_rows(name)[::4]:
        x = tc.from_codes([int(row["input"], 0)], row.get("source", "fp32"))
        machine = holding(x)
        options = {
            "multiplier_word": 0xDEAD << 32 | int(row["multiplier"], 0),
            "zero_point": int(row["zero_point"]) % (1 << 64),
            "rounding": row["rounding"],
        }
        if "source" in row:
            tile = machine.tdequant("U", "T0", **options).tile
        else:
            saturate = row["saturate"] == "1"
            tile = machine.tquant("U", "T0", row["destination"], saturate=saturate, **options).tile
        assert [(tile[0, 0].codes, machine.status)] == expected([row]), row


def test_tcvt_takes_603_of_the_625_pairs(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    refused = set()
    for source in tc.FORMATS:
        x = tc.convert([[1.0, 2.6, -300.0]], source)
        machine = holding(x)
        for fmt in tc.FORMATS:
            machine["U0"] = Tile(fmt, (16, 16), valid=(1, 3))
            try:
                outcome = machine.tcvt("U0", "T0")
            except pto.TileLegality as fault:
                refused.add((fmt.name, fault.rule, source.name in ("FP16", "BF16", "FP32"), source))
                continue
            wanted = tc.convert(x, fmt)
            assert outcome.tile.to_array().tobytes() == wanted.tobytes()
            assert outcome.flags == wanted.flags
    assert len(refused) == 22
    assert {entry[:3] for entry in refused} == {("E8M0", "type-pair", False)}


def test_what_an_instruction_publishes():
    machine = holding(np.float32([[0.1, 1e6]]), pad="max")
    source = machine["T0"].copy()
    register, tile, flags = machine.tcvt("T", "T0", "fp16")
    assert (register, flags, machine.status) == ("T1", OF | NX, OF | NX)
    assert machine[1] is tile
    assert (tile.capacity, tile.shape, tile.valid, tile.location) == (512, (16, 16), (1, 2), "Any")
    assert tile.defined.sum() == 2
    assert machine["t0"] == source
    assert machine.tcvt("T", "T1").flags == 0
    assert machine.status == OF | NX
    machine.clear_status()
    assert (machine.status, list(machine)) == (0, ["T0", "T1", "T2"])
    machine.tquant("N", "T0", "u8")
    machine.reset()
    assert (machine.status, list(machine), machine.allocated_bytes) == (0, [], 0)


def test_null_padding_undefines_what_was_there():
    machine = holding(np.float32([[1]]))
    machine["U0"] = Tile.from_array(np.int8([[7]]), shape=(8, 16), pad="max")
    tile = machine.tquant("U0", "T0").tile
    assert (tile.shape, tile.defined.sum()) == ((8, 16), 1)  # TQUANT does not compare rows
    with pytest.raises(pto.UndefinedElementError, match="padding"):
        tile[0, 1]


def test_a_tile_can_be_its_own_destination():
    machine = holding(tc.from_codes([[0x7F800001, 0xFF800000]], "fp32"))
    tile = machine.tcvt("T0", "T0", saturate=True, pad=pto.Pad.MIN).tile
    assert tile[0, :3].codes.tolist() == [0, 0xFF7FFFFF, 0xFF7FFFFF]
    assert machine.status == NV | OF | NX


def test_only_tc_quantize_saturates_by_default():
    machine = holding(np.float32([300]))
    assert machine.tquant("U", "T0", "s8").tile[0, 0].item() == 44
    assert machine.tquant("U", "T0", "s8", saturate=True).tile[0, 0].item() == 127


@pytest.mark.parametrize("code", range(32))
def test_every_layout_code(code):
    x = np.arange(20 * 40, dtype=np.float32).reshape(20, 40)
    for before, after in itertools.product(["ND", "DN", "ZN", "NZ"], repeat=2):
        machine = holding(x, shape=(32, 64), layout=before)
        machine["U0"] = Tile("s16", (32, 64), valid=x.shape, layout=after)
        if LAYOUT_CODES.get(code) == f"{before} {after}":
            tile = machine.tcvt("U0", "T0", layout=code, pad="zero").tile
            assert np.frombuffer(tile.tobytes(), "<i2")[tile.index(19, 38)] == x[19, 38]
            name = f"{before}2{after}" if code else "norm"
            assert machine.tcvt("M", "T0", "s16", layout=name, pad=0).tile == tile
        else:
            with pytest.raises(
                pto.TileLegality if code in LAYOUT_CODES else pto.IllegalInstruction
            ):
                machine.tcvt("U0", "T0", layout=code)


def test_canonicalize_changes_no_value_and_quantize_ignores_the_location():
    machine = holding(np.float32([2.5]), location="Matrix")
    tile = machine.tcvt("U", "T0", "bf16", canonicalize=True).tile
    assert (tile[0, 0].item(), tile.location) == (2.5, pto.Location.ANY)
    assert machine.tquant("U", "T0", "s8").tile[0, 0].item() == 2


def test_rmode_codes_and_their_defaults():
    machine = holding(np.float32([2.5, -2.5, 3.5, 2.25]))
    wanted = [
        *([2, -2, 3, 2], [2, -2, 4, 2], [2, -2, 3, 2], [2, -3, 3, 2]),
        *([3, -2, 4, 3], [3, -3, 4, 2], [3, -3, 3, 3], [3, -2, 4, 2]),
    ]
    for rmode, values in enumerate(wanted):
        assert machine.tcvt("U", 0, "s8", rmode=rmode).tile.to_array().tolist() == [values]
        quantized = machine.tquant("M", 0, "s8", rmode=rmode).tile
        assert quantized.to_array().tolist() == [values if rmode else wanted[1]]
    assert machine.tcvt("N", 0, "e2m1", rmode=0).tile.to_array().tolist() == [[2, -2, 4, 2]]


def test_the_three_numberings():
    def names(numbering, count):
        return " ".join(str(pto.decode_rounding(code, numbering)) for code in range(count))

    assert names("rmode", 8) == "None RNE RTZ RTM RTP RNA RTO RHB"
    assert names("cast", 7) == "None RNE RNA RTM RTP RTZ RTO"
    assert names("scalar", 8) == "RNE RTM RTP RTZ RNE RNE RNE RNE"
    with pytest.raises(pto.IllegalInstruction, match="cast code 7 is reserved"):
        pto.decode_rounding(7, "cast")


@pytest.fixture
def machine():
    machine = holding(np.full((3, 5), 0.1, np.float32))
    like = partial(Tile, shape=(16, 16), valid=(3, 5))
    tiles = {
        "T1": like("fp32"),
        "T2": Tile.from_array(np.ones((3, 5), np.float32), shape=(16, 16), location="matrix"),
        "T3": Tile.from_array(np.ones((3, 5), np.float32), shape=(16, 16), layout="DN"),
        "T4": Tile.from_array(tc.from_codes([[0, 1]], "tf32")),
        "T5": Tile.from_array(np.ones((3, 5), np.int8), shape=(16, 16)),
        "T6": Tile.from_array(np.ones((3, 5), np.float32)),
        "T7": Tile("fp32", (16, 16), valid=(0, 5)),
        "T8": Tile.from_array(np.ones((128, 128), np.float32)),
        "U0": like("fp16", capacity=1024),
        "U1": like("fp16", valid=(3, 4)),
        "U2": like("s8"),
        "U3": like("s8", layout="DN"),
        "U4": like("u8", valid=(2, 5)),
        "U5": like("s8", valid=(0, 5)),
    }
    for name, tile in tiles.items():
        machine[name] = tile
    for _ in range(16):
        machine.allocate(Tile("u8", (1, 128)), "N")
    return machine


LEGALITY, ALLOCATION = pto.TileLegality, pto.TileAllocation


@pytest.mark.parametrize(
    ("call", "options", "fault", "rule"),
    [
        ("tcvt M0 T0", {}, LEGALITY, "allocated"),
        ("tcvt T1 M0", {}, LEGALITY, "allocated"),
        ("tcvt T0 T1", {}, LEGALITY, "source-defined"),
        ("tcvt M T4", {}, LEGALITY, "source-encoding"),
        ("tcvt M T5 e8m0", {}, LEGALITY, "type-pair"),
        ("tcvt T1 T0 fp16", {}, LEGALITY, "destination-type"),
        ("tcvt T1 T2", {}, LEGALITY, "canonicalize"),
        ("tcvt T1 T0", {"canonicalize": True}, LEGALITY, "canonicalize"),
        ("tcvt T3 T2", {"canonicalize": True, "layout": "ND2DN"}, LEGALITY, "canonicalize"),
        ("tcvt T3 T2", {"canonicalize": True}, LEGALITY, "destination-layout"),
        ("tcvt T3 T3", {}, LEGALITY, "source-layout"),
        ("tcvt U0 T0", {}, LEGALITY, "equal-shape"),
        ("tcvt U1 T0", {}, LEGALITY, "equal-valid"),
        ("tcvt M T6 fp16", {}, LEGALITY, "equal-shape"),
        ("tcvt M T0", {"capacity": 2048}, LEGALITY, "equal-shape"),
        ("tcvt M T0", {"capacity": 384}, LEGALITY, "size-code"),
        ("tcvt M T0 s8", {"layout": "ND2NZ"}, LEGALITY, "fractal-shape"),
        ("tcvt M T7", {}, LEGALITY, "empty-region"),
        ("tcvt M T0", {"capacity": 128}, ALLOCATION, "valid-region"),
        ("tcvt M T8 fp64", {}, ALLOCATION, "valid-region"),
        ("tcvt N T0", {}, ALLOCATION, "free-register"),
        ("tcvt N T1", {}, LEGALITY, "source-defined"),  # operands come before allocation,
        ("tcvt N T6 fp16", {}, ALLOCATION, "free-register"),  # and the destination's rules after
        ("tcvt M T0", {"pad": 4}, pto.IllegalInstruction, "reserved-code"),
        ("tcvt M T0", {"rmode": 8}, pto.IllegalInstruction, "reserved-code"),
        ("tquant U2 T5", {}, LEGALITY, "source-type"),
        ("tquant U1 T0", {}, LEGALITY, "destination-type"),
        ("tquant T0 T0", {}, LEGALITY, "destination-type"),
        ("tquant M T0", {}, LEGALITY, "destination-type"),
        ("tquant U2 T1", {}, LEGALITY, "source-defined"),
        ("tquant U2 T3", {}, LEGALITY, "source-layout"),
        ("tquant U3 T0", {}, LEGALITY, "destination-layout"),
        ("tquant U4 T0", {}, LEGALITY, "equal-valid"),
        ("tquant U5 T7", {}, LEGALITY, "empty-region"),
        *(
            ("tquant U2 T0", {"multiplier_word": word}, LEGALITY, "scale")
            for word in (0, 1 << 32, 0x80000000, 0xBF800000, 0x7F800000, 0x7FC00000)
        ),
        ("tquant U2 T0", {"multiplier": [1.0, 2.0]}, LEGALITY, "scale"),
        *(
            ("tquant U2 T0", {"zero_point": word}, LEGALITY, "zero-point")
            for word in (0xFF, 0xFFFFFFFF, -129, 1 << 64, 1 << 63)
        ),
        ("tquant M T0 u8", {"zero_point": (1 << 64) - 1}, LEGALITY, "zero-point"),
        ("tdequant T1 T5", {"saturate": True}, LEGALITY, "saturate"),
        ("tdequant T1 T0", {}, LEGALITY, "source-type"),
        ("tdequant U0 T5", {}, LEGALITY, "destination-type"),
        ("tdequant T3 T5", {}, LEGALITY, "destination-layout"),
        ("tdequant T1 U2", {}, LEGALITY, "source-defined"),
        ("tdequant T1 T5", {"multiplier": -1.0}, LEGALITY, "scale"),
        ("tdequant T1 T5", {"zero_point": 128}, LEGALITY, "zero-point"),
    ],
)
def test_a_violation_names_its_rule_and_changes_nothing(machine, call, options, fault, rule):
    before, (instruction, *operands) = state(machine), call.split()
    with pytest.raises(fault) as caught:
        getattr(machine, instruction)(*operands, **options)
    assert caught.value.rule == rule
    assert state(machine) == before


def test_a_configured_tcvt_may_have_an_empty_valid_region(machine):
    assert machine.tcvt("U5", "T7", pad="max").tile[:].tolist() == [[127] * 16] * 16


def test_source_padding_is_not_examined():
    with pytest.warns(pto.PaddingWarning, match="invalid"):
        machine = holding(tc.convert([1.0], "e3m2"), pad="max")
    assert machine.tcvt("U", "T0", "fp32").tile[0, 0].item() == 1


def test_a_warning_that_is_an_error_changes_nothing(machine):
    before = state(machine)
    with warnings.catch_warnings(), pytest.raises(pto.PaddingWarning):
        warnings.simplefilter("error")
        machine.tcvt("M", "T0", "hif8", pad="max")
    assert state(machine) == before


def test_the_budget():
    machine, largest = Machine(), Tile.from_array(np.ones((128, 128), np.float32))
    assert [machine.allocate(largest, hand) for hand in "TUMT"] == ["T0", "U0", "M0", "T1"]
    for action in (
        lambda: machine.allocate(Tile("u8", (1, 128))),
        lambda: machine.tquant("N", "T0", "s8"),
    ):
        with pytest.raises(pto.TileAllocation, match="budget"):
            action()
    machine["T1"] = largest  # it takes the room of the tile that it replaces
    machine.tcvt("T1", "T0")
    del machine["T0"]
    assert machine.tcvt("T", "U0").register == "T0"
    with pytest.raises(pto.TileAllocation, match="budget"):
        Machine(tile_capacity=65535).allocate(largest)


def test_registers_by_name_and_number():
    machine, tile = Machine(), Tile("u8", (1, 128))
    for number in (63, 0, 16, 47):
        machine[number] = tile
    assert list(machine) == ["T0", "U0", "M15", "N15"]
    machine["U0"][0, 0] = 5
    assert [machine[name].defined.sum() for name in machine] == [0, 1, 0, 0]
    assert "u0" in machine
    assert "U1" not in machine
    for register in (64, -1, "T16", "X0", True, tile):
        with pytest.raises(tc.Error, match="is not a tile register"):
            machine[register]
    with pytest.raises(TypeError, match="from_array"):
        machine["T1"] = np.ones(3)


def test_the_raw_profile():
    machine = holding(tc.from_codes([[0x7F801234, 0x3FC000FE]], "fp32"), "raw")

    def codes(outcome):
        return outcome.tile.to_array().codes.tolist()[0]

    assert codes(machine.tcvt("U", "T0", "fp16")) == [0x1234, 0x00FE]
    assert codes(machine.tcvt("U", "T0", "fp64")) == [0x7F801234, 0x3FC000FE]
    assert codes(machine.tcvt("U", "T0", "s4", saturate=True)) == [0x4, 0xE]
    assert codes(machine.tquant("M", "T0", "s8", multiplier=9.0, zero_point=-1)) == [0x33, 0xFD]
    assert codes(machine.tdequant("N", "M0", zero_point=2)) == [0x31, 0xFFFFFFFB]
    assert codes(machine.tcvt("U", "M0", "s4", saturate=True)) == [0x7, 0xD]  # this is no hook
    assert machine.status == 0


def test_hooks_of_ones_own():
    calls = []

    def quantize(x, fmt, *, multiplier, zero_point, rounding, saturate):
        calls.append((x.shape, fmt.name, multiplier.item(), zero_point, rounding, saturate))
        x.codes[...] = 0
        return np.full(x.shape, 9, np.int8)

    profile = pto.Profile("mine", convert=partial(tc.convert, profile="ocp"), quantize=quantize)
    machine = holding(np.float32([np.nan, 1]), profile)
    assert machine.tquant("U", "T0", "s8", multiplier=2, zero_point=-3).tile[0, 0].item() == 9
    assert calls == [((1, 2), "S8", 2.0, -3, tc.Rounding.RNE, False)]
    assert machine.tcvt("U", "T0", "e4m3", saturate=True).tile[0, :2].codes.tolist() == [0x7F, 0x38]
    assert machine.tdequant("M", "U0").tile[0, 0].item() == 9


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (lambda x, fmt, **_: x, tc.ArgumentTypeError),
        (lambda x, fmt, **_: tc.convert(x, fmt)[0], tc.ArgumentTypeError),
        (lambda x, fmt, **_: None, tc.ArgumentTypeError),
        (lambda x, fmt, **_: 1 // 0, ZeroDivisionError),
    ],
)
def test_a_failing_hook_changes_nothing(hook, error):
    machine = holding(np.float32([0.1]), pto.Profile("broken", convert=hook))
    before = state(machine)
    with pytest.raises(error):
        machine.tcvt("U", "T0", "fp16")
    assert state(machine) == before


def test_other_mistakes_are_explained(machine):
    for mistake, message in [
        (lambda: Machine("ascend"), "use pto, raw or a tilecast.pto.Profile"),
        (lambda: machine.tcvt("M", "T0", rounding=1), "must be a name"),
        (lambda: machine.tcvt("M", "T0", rounding="rne", rmode=1), "not as both"),
        (lambda: machine.tcvt("M", "T0", layout="NZ"), "ND2NZ"),
        (lambda: machine.tcvt("T1", "T0", capacity=1024), "give a hand"),
        (lambda: machine.tcvt("M", "T6", "fp16"), "capacity a multiple of 256"),
        (lambda: machine.tquant("U2", "T0", multiplier=1, multiplier_word=1), "not as both"),
        (lambda: machine.tquant("U2", "T0", zero_point=[1, 2]), "one zero point"),
        (lambda: machine.tquant("U2", "T0", zero_point=0.5), "whole number"),
        (lambda: machine.tquant("U2", "T0", multiplier_word=1 << 64 | 1), "multiplier_word"),
    ]:
        with pytest.raises(tc.Error, match=message):
            mistake()


def test_a_machine_can_be_saved_and_restored(machine):
    machine.tquant("U2", "T0")
    for twin in (pickle.loads(pickle.dumps(machine)), copy.deepcopy(machine), copy.copy(machine)):
        assert state(twin) == state(machine)
        assert twin.tcvt("M", "T0", "e8m0").register not in machine


@pytest.mark.parametrize(
    "zero_point", [-3.0, np.float32(-3), np.array(-3), [-3], tc.asarray(np.uint64(2**64 - 3))]
)
def test_a_zero_point_is_one_number_of_any_type(zero_point):
    machine = holding(np.float32([1]))
    assert machine.tquant("U", "T0", "s8", zero_point=zero_point).tile[0, 0].item() == -2
    assert machine.tdequant("M", "U0", zero_point=zero_point).tile[0, 0].item() == 1


def test_a_tile_too_small_to_narrow_is_told_the_capacity_that_works():
    x = np.ones((3, 5), np.float32)
    with pytest.raises(pto.TileLegality, match="capacity a multiple of 512"):
        holding(x, shape=None).tcvt("U", "T0", "e4m3")
    assert holding(x, shape=None, capacity=512).tcvt("U", "T0", "e4m3").tile.capacity == 128


def test_a_repeated_tcvt_sees_every_change_to_its_registers():
    ones = np.ones((16, 16), np.float32)
    machine = holding(ones)
    machine.tcvt("U", "T0", "fp16")
    earlier = []
    for value in (2, 3, 1e9):
        machine["T0"][4, 5] = value
        earlier.append(machine.tcvt("U0", "T0").tile)
    assert [tile[4, 5].item() for tile in earlier] == [2, 3, np.inf]
    assert machine.status == OF | NX

    machine["U0"] = Tile("bf16", (16, 16))
    assert machine.tcvt("U0", "T0").tile.format.name == "BF16"
    for source, rule in (
        (Tile("fp32", (16, 16)), "source-defined"),
        (Tile.from_array(ones, location="Matrix"), "canonicalize"),
        (Tile.from_array(ones, layout="NZ"), "source-layout"),
        (Tile.from_array(ones[:9], shape=(16, 16)), "equal-valid"),
    ):
        machine["T0"] = source
        with pytest.raises(pto.TileLegality) as fault:
            machine.tcvt("U0", "T0")
        assert fault.value.rule == rule
    assert holding(ones, "raw").tcvt("U", "T0", "fp16").tile[0, 0].item() == 0


def test_tiles_that_a_repeated_tcvt_makes_share_nothing():
    machine = holding(np.ones((9, 16), np.float32))
    first, second, third = (machine.tcvt("U", "T0").tile for _ in range(3))
    second[...] = np.float32(5)
    assert first == third and first.defined.sum() == 9 * 16 and second.defined.all()
    assert machine["T0"][0, 0].item() == third[0, 0].item() == 1
