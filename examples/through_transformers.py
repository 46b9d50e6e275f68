"""A model that tilecast has written for transformers, loaded by transformers and by tilecast.

    pip install torch transformers compressed-tensors
    python examples/through_transformers.py

Both readers round the weights to the model's own type, and both models then run in FP32. The exit
status is 1 unless all weights and both perplexities are equal.
"""

import tempfile

import torch
from perplexity import losses_of, make_parser, perplexity, prepare, put_weights
from transformers import AutoModelForCausalLM

import tilecast as tc


def main():
    arguments = make_parser(__doc__, "nvfp4,e4m3", 8).parse_args()
    folder, windows = prepare(arguments)
    ours, all_equal = AutoModelForCausalLM.from_pretrained(folder), True
    dtype, ours = ours.dtype, ours.float()
    print("| Weights | Read by transformers | Read by tilecast | Equal matrices |")
    print("|---|---:|---:|---:|")
    for fmt in arguments.formats.split(","):
        with tempfile.TemporaryDirectory() as converted:
            names = tc.checkpoint.convert(
                folder, converted, fmt, target="compressed-tensors"
            ).converted
            put_weights(ours, converted, names, dtype)
            theirs = AutoModelForCausalLM.from_pretrained(converted)
            losses_of(theirs, windows[:1, :2])  # the first call decompresses the weights
            torch.nn.Module.float(theirs)  # its own method refuses a model that came quantized
        equal = sum(torch.equal(ours.get_parameter(x), theirs.get_parameter(x)) for x in names)
        first, second = (perplexity(losses_of(model, windows)) for model in (theirs, ours))
        print(f"| `{fmt}` | {first:.6f} | {second:.6f} | {equal} of {len(names)} |", flush=True)
        all_equal &= equal == len(names) and first == second
    raise SystemExit(0 if all_equal else 1)


if __name__ == "__main__":
    main()
