"""Peak memory of `report` and `convert` on a real model, and on a checkpoint ten times its size."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

from bench.harness import MI, peak_memory_mib, report
from tilecast.io.input_file import InputFile
from tilecast.io.safetensors import Entry, encode_header, read_header

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LIMIT_MIB = 512
FORMATS = "hif8:channel,mxfp4,hif4"


def write_tenfold(model: Path, path: Path) -> None:
    """The model's tensors five times over, and five more copies of its bytes as a single matrix.

    That matrix alone is larger than the limit.
    """
    tensors = list(read_header(model).tensors.values())
    entries = [t.entry._replace(name=f"copy{n}.{t.name}") for n in range(5) for t in tensors]
    width = tensors[0].shape[-1]
    entries.append(
        Entry("matrix.weight", "BF16", (5 * sum(t.size for t in tensors) // width, width))
    )
    with InputFile(model) as source, open(path, "wb") as stream:
        stream.write(encode_header(entries))
        for tensor in tensors * 10:
            stream.write(source.read(tensor.start, tensor.stop).data)


def measure(label: str, *arguments: object) -> None:
    start = time.perf_counter()
    peak = peak_memory_mib([sys.executable, "-m", "tilecast", *arguments])
    report(label, peak, "MiB", at_most=LIMIT_MIB, detail=f"{time.perf_counter() - start:.1f} s")


def run() -> None:
    model = Path(hf_hub_download(MODEL, "model.safetensors"))
    with tempfile.TemporaryDirectory() as scratch:
        tenfold, small, back = (Path(scratch, f"{x}.safetensors") for x in ("x10", "small", "back"))
        if shutil.disk_usage(scratch).free < 26 * model.stat().st_size:
            raise SystemExit(f"this suite needs 7 GB in {scratch}; set TMPDIR to another place")
        write_tenfold(model, tenfold)
        for path in (model, tenfold):
            size = f"{path.stat().st_size / MI:,.0f} MiB"
            outputs = ("--csv", Path(scratch, "r.csv"), "--plot", Path(scratch, "r.png"))
            measure(f"{size}: report {FORMATS}", "report", path, "--formats", FORMATS, *outputs)
            for fmt in ("hif8:channel", "mxfp4"):
                small.unlink(missing_ok=True)
                measure(f"{size}: convert to {fmt}", "convert", path, small, "--to", fmt)
            measure(f"{size}: convert mxfp4 back to bf16", "convert", small, back, "--to", "bf16")
