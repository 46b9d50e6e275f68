"""An MX linear layer, from input files to a verified output: python examples/mx_linear.py"""

import numpy as np

import tilecast as tc

rng = np.random.default_rng(0)
tc.save("x.bin", tc.convert(rng.standard_normal((32, 256)), "bf16"))
tc.save("w.bin", tc.convert(rng.standard_normal((256, 64)) / 16, "bf16"))
rng.standard_normal(64, np.float32).tofile("bias.bin")

x = tc.block_quantize(tc.load("x.bin", "bf16", shape=(32, 256)), "mxfp8")
w = tc.block_quantize(tc.load("w.bin", "bf16", shape=(256, 64)), "mxfp4", axis=0)
bias = tc.load("bias.bin", "fp32")
golden = tc.matmul(x, w, bias, format="bf16")
enclosure = tc.matmul_enclosure(x, w, bias, format="bf16", block=32)

# In place of the device: NumPy, which adds in an order of its own.
sums = np.asarray(x, np.float32) @ np.asarray(w, np.float32) + np.asarray(bias)
for name, rounding in (("right.bin", "rne"), ("truncated.bin", "rtz")):
    tc.save(name, tc.convert(sums, "bf16", rounding=rounding))
    print(tc.golden.verify(name, golden, enclosure=enclosure, show=0), end="\n\n")
