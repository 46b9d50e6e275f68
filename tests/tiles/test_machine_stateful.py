"""Random programs, legal and illegal: a fault changes nothing, and the status only accumulates."""

import warnings
from collections import Counter
from functools import partial

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import tilecast as tc
from tilecast import pto
from tilecast.exact.quantize import dequantize, quantize

BUDGET = 48 * 1024
TYPES = ["fp32", "fp32", "s8", "u8", "fp16", "hif8", "e8m0", "e2m1", "e3m2", "s32"]
seeds = st.integers(0, 1 << 30)
seen = Counter()


def mostly(rng, usual, *others):
    return usual if rng.random() < 0.85 else others[rng.integers(len(others))]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


class Programs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.machine = pto.Machine(tile_capacity=BUDGET)
        self.raised = tc.Flags.NONE

    def snapshot(self):
        return {name: self.machine[name].copy() for name in self.machine}

    def attempt(self, action):
        """The action's result, or None after a fault that left everything as it was."""
        before = self.snapshot()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pto.PaddingWarning)
                return action()
        except pto.Fault as fault:
            seen[type(fault)] += 1
            seen[fault.rule] += 1
            assert self.snapshot() == before
            return None

    def configure(self, rng, fmt):
        fmt, valid = tc.get_format(fmt), mostly(rng, (2, 3), (1, 3), (0, 3))
        x = tc.convert(rng.choice([0.3, -2.5, 7, 300, 1e9, np.inf, np.nan], valid), fmt)
        if fmt.reserved_bits and rng.random() < 0.5:
            x.codes[...] = 0xC0
        options = {
            "shape": mostly(rng, (16, 32), (32, 32), (16, 64), (16, 24)),
            "layout": mostly(rng, "ND", "DN", "NZ", "ZN"),
            "location": mostly(rng, "Vector", "Matrix"),
        }
        make = mostly(rng, partial(pto.Tile.from_array, x), partial(pto.Tile, fmt, valid=valid))
        self.attempt(lambda: self.machine.allocate(make(**options), pick(rng, "TU")))

    @initialize(seed=seeds)
    def load(self, seed):
        rng = np.random.default_rng(seed)
        for fmt in TYPES:
            self.configure(rng, fmt)

    @rule(seed=seeds, fmt=st.sampled_from(TYPES))
    def add(self, seed, fmt):
        self.configure(np.random.default_rng(seed), fmt)

    @rule(register=st.integers(0, 20))
    def release(self, register):
        self.attempt(lambda: self.machine.__delitem__(register))

    @precondition(lambda self: list(self.machine))
    @rule(seed=seeds)
    def run_three_instructions(self, seed):
        rng = np.random.default_rng(seed)
        for instruction in (self.tcvt, self.tquant, self.tdequant):
            instruction(rng, pick(rng, list(tc.Rounding)))

    def operands(self, rng, *source_types):
        names = list(self.machine)
        fitting = [name for name in names if self.machine[name].format.name in source_types]
        source = mostly(rng, pick(rng, fitting or names), pick(rng, names), "N15")
        return pick(rng, ["T", "T", "M", source, pick(rng, names)]), source

    def tcvt(self, rng, rounding):
        destination, source = self.operands(rng)
        fmt = pick(rng, TYPES) if len(destination) == 1 else None
        controls = {"rounding": rounding, "saturate": rng.random() < 0.5}
        pad = mostly(rng, int(rng.integers(4)), 4)
        others = {
            "layout": mostly(rng, 0, 1, 4, 6, 21, 27),
            "canonicalize": mostly(rng, False, True),
            "capacity": mostly(rng, None, 100, 128, 65536) if fmt else None,
        }
        self.execute(
            "tcvt",
            (destination, source, fmt),
            {**controls, **others, "pad": pad},
            partial(tc.exact.convert, **controls),
            pad,
        )

    def affine(self, rng, rounding):
        word = mostly(rng, int(rng.integers(1, 0x7F800000)), 0, 0xBF800000, 0x7FC00000)
        controls = {"rounding": rounding, "zero_point": mostly(rng, 3, -1, 200, 256)}
        return controls | {"multiplier_word": word}, controls | {"multiplier_code": word}

    def tquant(self, rng, rounding):
        options, controls = self.affine(rng, rounding)
        operands = (*self.operands(rng, "FP32"), mostly(rng, "s8", "u8", "s16", None))
        self.execute("tquant", operands, options, partial(quantize, saturate=False, **controls))

    def tdequant(self, rng, rounding):
        options, controls = self.affine(rng, rounding)
        self.execute(
            "tdequant",
            self.operands(rng, "S8", "U8"),
            {**options, "saturate": mostly(rng, False, True)},
            lambda code, source, _destination: dequantize(code, source, **controls),
        )

    def execute(self, instruction, operands, options, model, pad=pto.Pad.NULL):
        before = self.snapshot()
        outcome = self.attempt(lambda: getattr(self.machine, instruction)(*operands, **options))
        if outcome is None:
            return
        seen[instruction] += 1
        source, tile = before[operands[1]], outcome.tile
        wanted = [model(code, source.format, tile.format) for code in source.to_array().codes.flat]
        assert tile.to_array().codes.ravel().tolist() == [result.code for result in wanted]
        assert outcome.flags == np.bitwise_or.reduce([0, *(result.flags for result in wanted)])
        assert tile.defined.sum() == np.prod(tile.valid if pad == pto.Pad.NULL else tile.shape)
        assert self.snapshot() == {**before, outcome.register: tile}
        assert (outcome.register in before) == (len(operands[0]) > 1)
        self.raised |= outcome.flags

    @invariant()
    def the_status_is_all_that_was_ever_raised(self):
        assert self.machine.status == self.raised

    @invariant()
    def the_budget_holds(self):
        assert sum(self.machine[name].capacity for name in self.machine) <= BUDGET


def test_random_programs(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    limits = settings(max_examples=40, stateful_step_count=40, suppress_health_check=[*HealthCheck])
    run_state_machine_as_test(Programs, settings=limits)
    # The programs must have reached both sides of the rules.
    assert min(seen[name] for name in ("tcvt", "tquant", "tdequant")) >= 20, seen
    assert all(seen[kind] for kind in pto.Fault.__subclasses__()), seen
    assert sum(isinstance(key, str) for key in seen) >= 20, seen
