"""The perplexity of a language model with its weights in narrow formats.

    pip install torch transformers
    python examples/perplexity.py

The default text is the Python Language Reference, as Python's own help() has it. Each matrix but
the embedding is converted, stored and read back; the model then runs in FP32. All formats see the
same windows of text, so each change is measured in pairs, and given with two standard errors.
"""

import argparse
import json
import math
import platform
import statistics
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilecast as tc

FORMATS = (
    "int8:channel,e4m3:tensor,e4m3:tile,hif8:tensor,mxfp8,"
    "int4:group:block_size=32:scale_format=bf16,int4:group:block_size=64:zero_point:scale_format=bf16,"
    "mxfp4,nvfp4,hif4"
)
SPARED = "*embed*"


def make_parser(description, formats, windows):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Llama-like model's name or folder",
    )
    parser.add_argument("--formats", default=formats)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to use instead")
    parser.add_argument("--windows", type=int, default=windows)
    parser.add_argument("--length", type=int, default=256, help="tokens in a window")
    return parser


def prepare(arguments):
    """The model's folder, and windows of tokens at even distances over the whole text."""
    folder, count, length = arguments.model, arguments.windows, arguments.length
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    if arguments.text:
        title, text = arguments.text.name, arguments.text.read_text(encoding="utf-8-sig")
    else:
        title = f"The Python {platform.python_version()} Language Reference"
        text = "\n".join(topics[name] for name in sorted(topics))
    tokens = AutoTokenizer.from_pretrained(folder)(text, verbose=False).input_ids
    if count < 2 or length < 2 or len(tokens) < count * length:
        raise SystemExit(f"give 2 windows or more, of 2 tokens or more, {len(tokens):,} in all")
    print(f"{title}: {count} windows of {length} tokens, out of {len(tokens):,}\n")
    step = len(tokens) // count
    return folder, torch.tensor([tokens[number * step :][:length] for number in range(count)])


@torch.no_grad()
def losses_of(model, windows):
    return [model(window[None], labels=window[None]).loss.item() for window in windows]


def perplexity(losses):
    return math.exp(statistics.fmean(losses))


def change(losses, before):
    """Of the perplexity. Pairing takes out how hard each window is."""
    steps = [new - old for new, old in zip(losses, before, strict=True)]
    ratio, error = perplexity(steps), statistics.stdev(steps) / math.sqrt(len(steps))
    return f"{ratio - 1:+.1%} ± {2 * error * ratio:.1%}"


@torch.no_grad()
def put_weights(model, checkpoint, names, dtype):
    weights = tc.checkpoint.load(checkpoint, dtype)
    for name in names:
        model.get_parameter(name).copy_(weights[name].to_torch())


def measure(model, folder, fmt, windows):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "converted.safetensors")
        done = tc.checkpoint.convert(folder, path, fmt, exclude=SPARED)
        put_weights(model, path, done.converted, "fp32")
    losses = losses_of(model, windows)
    print(f"{fmt}: {perplexity(losses):.2f}", file=sys.stderr)
    return losses


def main():
    parser = make_parser(__doc__, FORMATS, 32)
    parser.add_argument("--json", type=Path, help="also write each window's loss to this file")
    arguments = parser.parse_args()
    folder, windows = prepare(arguments)
    formats = arguments.formats.split(",")
    report = tc.checkpoint.report(folder, formats, exclude=SPARED)
    figures = {fmt: result.overall for fmt, result in zip(formats, report.results, strict=True)}

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    published = above = losses_of(model, windows)
    losses = {fmt: measure(model, folder, fmt, windows) for fmt in formats}
    if arguments.json:
        arguments.json.write_text(json.dumps({"published": published, **losses}))

    print("| Weights | Bits | SNR, dB | Perplexity | Change | From the row above |")
    print("|---|---:|---:|---:|---:|---:|")
    print(f"| as published | | | {perplexity(published):.2f} | | |")
    for fmt in sorted(formats, key=lambda fmt: perplexity(losses[fmt])):
        own, bits, snr = losses[fmt], figures[fmt].bits_per_weight, figures[fmt].snr_db
        changes = f"{change(own, published)} | {change(own, above)}"
        print(f"| `{fmt}` | {bits:.2f} | {snr:.2f} | {perplexity(own):.2f} | {changes} |")
        above = own


if __name__ == "__main__":
    main()
