"""A short tour: convert an array, find out why a cast is wrong, and judge a whole kernel."""

import numpy as np

import tilecast as tc

x = np.array([0.3, 1.0625, -2.5, 464, 465, 1e-9, np.nan], np.float32)
print("FP32 values:", ", ".join(map(str, x)))
print("\nIn five formats (the flags are NV invalid, OF overflow, UF underflow and NX inexact):")
for name in ("bf16", "hif8", "e4m3", "e2m1", "s8"):
    print(" ", tc.convert(x, name))

print("\n1.0625 lies halfway between two E4M3 values. The seven rounding modes give:")
for mode in tc.Rounding:
    print(f"  {mode}: {tc.convert(1.0625, 'e4m3', rounding=mode).item()}")

y = tc.convert([0.4, -7, 1], "e2m1")
print("\n[0.4, -7, 1] in FP4:")
print("  values:", y.to_numpy())
print("  bit patterns:", y.codes)
print("  bytes on a device:", y.tobytes().hex(" "))

print("\nA kernel casts FP32 to BF16 by adding half a step and dropping the low bits.")
print("tilecast generates hard inputs, and explains what is wrong with the kernel's output:\n")
case = tc.golden.generate("fp32", "bf16", shape=(4, 128))
dump = ((case.input.codes + 0x8000) >> 16).astype(np.uint16)
print(tc.golden.explain(case.input, tc.from_codes(dump, "bf16")))


def rms_norm(x):
    mean = (x * x).mean(-1, keepdims=True)
    inverse = 1 / np.sqrt(mean + 1e-6)
    return x * inverse


x = np.random.default_rng(0).standard_normal((64, 128), np.float32)
expected = tc.golden.expect(rms_norm, (x,))
mean = np.cumsum(x * x, -1)[:, -1:] / 128
print("\nTwo RMSNorm kernels add in another order than their golden, a NumPy function.")
for name, epsilon in (("the right", 1e-6), ("a wrong", 1e-5)):
    dump = x / np.sqrt(mean + epsilon)
    is_close = np.allclose(dump, rms_norm(x))
    print(f"\nOne has {name} epsilon. np.allclose says {is_close}, and tilecast says:\n")
    verdict = expected.judge(dump)
    causes = verdict.causes  # once they have been asked for, the report has them too
    print(verdict)
