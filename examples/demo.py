"""A short tour: convert a tensor, read its flags, and find out why a dump differs."""

import numpy as np

import tilecast as tc

x = np.array([0.3, 1.0625, -2.5, 464, 465, 1e-9, np.nan], np.float32)
print("x =", x.tolist())
for name in ("bf16", "hif8", "e4m3", "e2m1", "s8"):
    print(tc.convert(x, name))

print("\nA tie, 1.0625, in E4M3:")
for mode in tc.Rounding:
    print(f"  {mode}: {tc.convert(1.0625, 'e4m3', rounding=mode).item()}")

print("\nDevice bytes of [0.5, -6, 1] in FP4:", tc.convert([0.5, -6, 1], "e2m1").tobytes().hex(" "))
