"""What users stored with the release opens whole. The release itself writes the files."""

import json
import os
import sys

import numpy as np
import pytest
from support.process import run_python
from support.release import released_files

import tilecast as tc

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 11) or np.__version__ < "2", reason="the release needs newer versions"
)

# Writes files, and notes the call that reads each and the codes that it must give.
WRITER = """
import json, os, sys
import numpy as np
import tilecast as tc

assert tc.__file__.startswith(sys.argv[1])
os.chdir(sys.argv[1])
rng, notes = np.random.default_rng(0), {"arrays": [], "blocks": [], "models": []}
x = rng.normal(0, 3, (3, 70)).astype(np.float32)
mine = tc.define_format("E3M4", exponent_bits=3, fraction_bits=4)

for fmt in (*tc.FORMATS, mine):
    y = tc.convert(np.abs(x[:, :5]), fmt, saturate=True)
    for suffix in ("safetensors", "npy", "bin", "csv", "hex"):
        options = {"shape": y.shape} if suffix == "bin" else {}
        says_its_type = suffix == "safetensors" and fmt != mine
        tc.save(name := f"{fmt}.{suffix}", y)
        notes["arrays"].append([name, fmt.name, says_its_type, options, y.codes.tolist()])

for fmt in tc.BLOCK_FORMATS:
    for axis in (0, 1):
        blocks = tc.block_quantize(x, fmt, axis=axis)
        parts = {name: part.codes.tolist() for name, part in blocks.parts.items()}
        for suffix in ("safetensors", "npy", "bin", "txt"):
            tc.save_blocks(name := f"blocks-{fmt.name}-{axis}.{suffix}", blocks)
            notes["blocks"].append([name, fmt.name, x.shape, axis, parts])

tc.save("model.safetensors", x, tensor="w")
for fmt, scaling in [("hif8", "none"), ("e4m3", "channel"), ("s4", "tensor"), ("mxfp4", None),
                     ("mxfp6_e2m3", None), ("nvfp4", None), ("hif4", None)]:
    options = {"scaling": scaling} if scaling else {}
    tc.checkpoint.convert("model.safetensors", name := f"model-{fmt}.safetensors", fmt, **options)
    values = np.asarray(tc.checkpoint.load(name)["w"], np.float32)
    notes["models"].append([name, "w", values.view(np.uint32).tolist()])

# A folder of shards, whose configuration the release left unmarked.
os.mkdir("folder")
with open("folder/config.json", "w") as config:
    json.dump({"model_type": "llama"}, config)
for name in ("up.weight", "down.weight"):
    tc.save(f"folder/{name}.safetensors", x, tensor=name)
for fmt in ("int8:channel", "nvfp4"):
    tc.checkpoint.convert("folder", name := f"folder-{fmt[:4]}", fmt)
    values = np.asarray(tc.checkpoint.load(name)["up.weight"], np.float32)
    notes["models"].append([name, "up.weight", values.view(np.uint32).tolist()])
print(json.dumps(notes))
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    for name, content in released_files("src").items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    written = run_python(WRITER, folder, PYTHONPATH=os.fspath(folder / "src"))
    return folder, json.loads(written.stdout)


def test_everything_that_the_release_wrote_opens(stored):
    folder, notes = stored
    assert [len(rows) for rows in notes.values()] == [130, 72, 9]
    mine = tc.define_format("E3M4", exponent_bits=3, fraction_bits=4)
    for name, type_name, says_its_type, options, codes in notes["arrays"]:
        fmt = mine if type_name == "E3M4" else tc.get_format(type_name)
        loaded = tc.load(folder / name, None if says_its_type else fmt, **options)
        assert (loaded.format, loaded.codes.tolist()) == (fmt, codes), name
    for name, fmt, shape, axis, parts in notes["blocks"]:
        loaded = tc.load_blocks(folder / name, fmt, shape, axis=axis)
        assert {key: part.codes.tolist() for key, part in loaded.parts.items()} == parts, name
    for name, tensor, bits in notes["models"]:
        values = np.asarray(tc.checkpoint.load(folder / name)[tensor], np.float32)
        assert values.view(np.uint32).tolist() == bits, name
