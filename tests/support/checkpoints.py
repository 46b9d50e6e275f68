"""Small checkpoints, written and read by the official safetensors library."""

import json

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy


def weights(shape, dtype=np.float32, seed=0):
    """With heavy tails, as trained weights have."""
    return (np.random.default_rng(seed).standard_t(4, shape) * 0.05).astype(dtype)


def model():
    return {
        "embed.weight": weights((21, 96), ml_dtypes.bfloat16, 1),
        "layers.10.mlp.weight": weights((17, 75), np.float32, 2),
        "layers.2.mlp.weight": weights((8, 64), np.float16, 3),
        "norm.weight": weights(9, np.float32, 4),
        "positions": np.arange(6).reshape(2, 3),
        "mask": np.array([[True, False, True]]),
        "unused": np.zeros((0, 4), np.float32),
    }


MATRICES = ["embed.weight", "layers.2.mlp.weight", "layers.10.mlp.weight"]


def save(path, tensors, metadata=None):
    safetensors.numpy.save_file(tensors, path, metadata)
    return path


def save_sharded(folder, tensors, shards=3):
    folder.mkdir(parents=True)
    homes = {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        own = dict(list(tensors.items())[shard::shards])
        save(folder / name, own, {"format": "pt"})
        homes |= dict.fromkeys(own, name)
    index = {"metadata": {"total_size": 1, "total_parameters": 2}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text("{}")
    return folder


def stored(path):
    """Each tensor's dtype, shape and bytes."""
    return {
        name: (fields["dtype"], tuple(fields["shape"]), bytes(fields["data"]))
        for name, fields in safetensors.deserialize(path.read_bytes())
    }


def metadata_of(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
