"""The perplexity of a language model with its weights in narrow formats.

    pip install torch transformers
    python examples/perplexity.py

The default text is the Python Language Reference, as Python's own help() has it. Each matrix but
the embedding is converted, stored and read back; the model then runs in FP32.
"""

import argparse
import math
import platform
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilecast as tc


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Llama-like model's name or folder",
    )
    parser.add_argument("--formats", default="hif8:tensor,mxfp8,mxfp4,nvfp4,hif4")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to use instead")
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--length", type=int, default=512, help="tokens in a window")
    return parser.parse_args()


def spread_windows(tokens, count, length):
    """At even distances over the whole text, and never overlapping."""
    if count < 1 or length < 2 or len(tokens) < count * length:
        raise SystemExit(f"the text has {len(tokens)} tokens: no {count} windows of {length}")
    step = len(tokens) // count
    return torch.tensor([tokens[number * step :][:length] for number in range(count)])


@torch.no_grad()
def perplexity(model, windows):
    losses = [model(window[None], labels=window[None]).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


@torch.no_grad()
def put_weights(model, folder, fmt):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "converted.safetensors")
        summary = tc.checkpoint.convert(folder, path, fmt, exclude="*embed*")
        weights = tc.checkpoint.load(path, "fp32")
        for name in summary.converted:
            model.get_parameter(name).copy_(weights[name].to_torch())
    return summary


def main():
    arguments = parse_arguments()
    folder = arguments.model
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    if arguments.text:
        title, text = arguments.text.name, arguments.text.read_text(encoding="utf-8-sig")
    else:
        title = f"The Python {platform.python_version()} Language Reference"
        text = "\n".join(topics[name] for name in sorted(topics))

    tokens = AutoTokenizer.from_pretrained(folder)(text, verbose=False).input_ids
    windows = spread_windows(tokens, arguments.windows, arguments.length)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    print(f"{title}: {len(windows)} windows of {arguments.length} tokens, out of {len(tokens):,}")
    print(f"{'Weights':<14}{'Scaling':<10}Perplexity")
    print(f"{'as published':<14}{'none':<10}{perplexity(model, windows):.2f}", flush=True)
    for fmt in arguments.formats.split(","):
        done = put_weights(model, folder, fmt)
        print(f"{done.format:<14}{done.scaling:<10}{perplexity(model, windows):.2f}", flush=True)


if __name__ == "__main__":
    main()
