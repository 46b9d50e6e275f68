"""A quantized linear layer as a PTO program runs it: TQUANT, a matrix product, B.FPATR and TCVT."""

import numpy as np

import tilecast as tc
from tilecast import pto


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((12, 50), dtype=np.float32)
    weights = rng.standard_normal((50, 20), dtype=np.float32)

    # The activations go through the machine, with one multiplier for the whole tile.
    machine = pto.Machine()
    machine["T0"] = pto.Tile.from_array(x)
    x_multiplier = 127 / np.abs(x).max()
    quantized = machine.tquant("U", "T0", "s8", multiplier=x_multiplier, saturate=True)
    print(f"TQUANT   {quantized.register} = {quantized.tile}, flags {quantized.flags}")

    # The matrix unit reads fractals, and its padding must not add to the sums.
    operand = machine.tcvt("M", quantized.register, layout="ND2NZ", pad="zero")
    print(
        f"TCVT     {operand.register} = {operand.tile}, begins {operand.tile.tobytes()[:8].hex()}"
    )

    # The weights are quantized ahead of time, with a multiplier for each column.
    w_multipliers = 127 / np.abs(weights).max(axis=0)
    w = tc.quantize(weights, "s8", multiplier=w_multipliers)
    acc = np.asarray(operand.tile.to_array(), np.int32) @ np.asarray(w, np.int32)

    words = pto.quant_word("VDEQF16", scale=1 / (x_multiplier * w_multipliers))
    y = pto.postprocess(acc, "VDEQF16", quant_word=words, relu="relu")
    error = np.abs(y.to_numpy() - np.maximum(x @ weights, 0)).max()
    print(f"B.FPATR  {y.shape} {y.format}, first word {words[0]:#x}, largest error {error:.2f}")

    # A destination that is too large is as illegal as one that is too small.
    machine["N0"] = pto.Tile("fp16", (32, 64), valid=x.shape)
    try:
        machine.tcvt("N0", "T0")
    except pto.Fault as fault:
        print(f"{type(fault).__name__}: {fault}")
    print(machine)


if __name__ == "__main__":
    main()
