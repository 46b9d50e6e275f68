"""Converts a tiny model of every family in transformers, and loads each result: `make families`.

It exits with 1 if a result is wrong, or fails to load without our having said so. With --describe
it first derives the descriptions in families.json again, as a new version of transformers needs.
"""

import argparse
import contextlib
import gc
import io
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import describing, sweeping, tiny_models

from tilecast.checkpoint.layouts import families

DESCRIPTIONS = Path(families.__file__).with_suffix(".json")
STORED_AS = {
    "floats": {"format": "e4m3"},
    "integers": {"format": "int8", "activation_bits": 8},
    "packed": {"format": "int8"},
}


def prepare(family, folder):
    """Saves a tiny model and returns its structure, or None if it does not run even as floats."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        model = tiny_models.build(family)
        sweeping.save(model, folder)
        _, logits, notes = sweeping.load(family, folder / "model")
        assert logits.isfinite().all() and not notes, notes
    except Exception as error:
        print(f"{family}: cannot be built: {' '.join(str(error).split())[:100]}")
        return None
    return describing.observe(model, folder / "model")


def find_faults(family, folder, facts):
    """Quantizes each kind of layer alone, to learn which of them transformers cannot take.

    A fault with experts would hide the others, so it is returned alone, for a second call.
    """
    kinds = [name for name, role in facts["roles"].items() if role in ("linear", "spared")]
    merged = [x for x in kinds if "experts.#" in x and "merges_experts" in facts["traits"]]
    kinds = [kind for kind in kinds if kind not in merged]
    stored = list(load_file(folder / "model.safetensors"))

    def alone(kinds, options):
        names = [x for x in stored if describing.template(x).removesuffix(".weight") in kinds]
        return sweeping.outcome(family, folder, include=names, **options)[0]

    stacked = folder.with_name("stacked")
    loads_stacks = stacked.exists() and sweeping.outcome(family, stacked, "e4m3")[0] == "loads"
    is_unproved = merged and not {"fails_to_merge", "drops_experts"} & {*facts["traits"]}
    if is_unproved and loads_stacks and alone(merged, STORED_AS["floats"]) == "fails":
        return {"traits": [*facts["traits"], "fails_to_merge"]}
    if is_unproved and alone(kinds[-1:], STORED_AS["packed"]) == "wrong":
        return {"traits": [*facts["traits"], "drops_experts"]}
    fails, misread, spared = {}, set(), sweeping.spared(folder)
    for storage, options in STORED_AS.items():
        whole = sweeping.outcome(family, folder, include=["*", *spared], **options)
        if whole[0] in sweeping.FINE:
            continue
        also = merged if storage == "packed" else []  # or the experts would fail
        results = {kind: alone([kind, *also], options) for kind in kinds}
        results |= dict.fromkeys(merged, alone(merged, options) if merged else None)
        fine = [kind for kind in results if results[kind] == "loads"]
        if failing := [kind for kind in kinds if results[kind] == "fails"]:
            fails[storage] = " ".join(describing.common_parts(failing, fine))
        misread |= {kind for kind in kinds if results[kind] == "wrong"}
    if "packed" in fails and sweeping.outcome(family, folder, "mxfp4")[0] == "loads":
        fails["mxfp4"] = ""  # otherwise it fails wherever other packed weights do
    others = {*kinds, *merged} - misread
    return {"fails": fails, "misreads": describing.common_parts(misread, others)}


def write_descriptions(observed):
    DESCRIPTIONS.write_text(describing.describe(observed))
    families._descriptions.cache_clear()


def sweep(names, cache, describes):
    observed = read(cache / "structures.json")
    for family in names:
        observed.pop(family, None)
        if facts := prepare(family, cache / family):
            observed[family] = facts
        gc.freeze()  # or each collection walks every class that has been imported
    if describes:
        write_descriptions(observed)
    results = {x: y for x, y in read(cache / "results.json").items() if x in observed}
    for family in filter(observed.__contains__, names):
        found = sweeping.outcomes(family, cache / family)
        while describes and faults_in(found) and "fails" not in observed[family]:
            observed[family] |= find_faults(family, cache / family / "model", observed[family])
            write_descriptions(observed)
            found = sweeping.outcomes(family, cache / family)
        if describes and any(sweeping.BAD_ADVICE in why for _, why in found.values()):
            observed[family]["traits"].append("fails_to_unpack")
            write_descriptions(observed)
            found = sweeping.outcomes(family, cache / family)
        results[family] = found
        print(
            f"{family}: {' '.join(kind for kind, _ in found.values())}",
            *faults_in(found),
            sep="\n  ",
            flush=True,
        )
        (cache / "structures.json").write_text(json.dumps(observed))
        (cache / "results.json").write_text(json.dumps(results))
    return results


def faults_in(found):
    return [
        f"{case}: {kind}: {why}" for case, (kind, why) in found.items() if kind not in sweeping.FINE
    ]


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="by default all")
    parser.add_argument("--describe", action="store_true", help="rewrite families.json")
    parser.add_argument("--cache", type=Path, help="keep the findings here, to redo only some")
    given = parser.parse_args()
    if given.describe and given.families and not given.cache:
        parser.error("to describe only some families, give the --cache of a whole sweep")
    gc.set_threshold(100_000)
    torch.set_num_threads(1)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # threads only slow such small models down
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        cache = given.cache or Path(scratch)
        cache.mkdir(exist_ok=True)
        results = sweep(given.families or sorted(tiny_models.FAMILIES), cache, given.describe)
    kinds = {family: [kind for kind, _ in found.values()] for family, found in results.items()}
    loading = sum(any(x[fmt][0] == "loads" for fmt in sweeping.FORMATS) for x in results.values())
    print(
        f"{loading} of {len(results)} families load.",
        dict(Counter(x for each in kinds.values() for x in each)),
    )
    return int(any(map(faults_in, results.values())))


if __name__ == "__main__":
    sys.exit(main())
