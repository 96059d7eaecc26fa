"""Damages a small file of each kind in many ways, and reads each copy, under limits."""

import resource
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image
from safetensors.numpy import save_file

import gpukm
from gpukm.color.palette_files import as_palette, encode_palette
from tests.data import blobs

FIXTURES = Path(__file__).parent / "fixtures"
MOST_BYTES, MOST_SECONDS, COPIES = 2**31, 60, 100


def read_rows(path):
    gpukm.KMeans(1, algorithm="lloyd", device="cpu").fit(gpukm.open_dataset(path))


def read_model(path):
    gpukm.load(path).predict(pd.DataFrame({"plan": ["a"], "age": [1]}))


def read_image(path):
    gpukm.quantize(path, 256, device="cpu")


def write_samples(folder):
    X = blobs(12, 3)
    np.save(folder / "a.npy", X)
    (folder / "a.fbin").write_bytes(np.array(X.shape, np.uint32).tobytes() + X.tobytes())
    np.column_stack([np.full(12, 3, np.int32), X.view(np.int32)]).tofile(folder / "a.fvecs")
    save_file({"X": X}, folder / "a.safetensors")
    with h5py.File(folder / "a.h5", "w") as file:
        file["X"] = X
    pd.DataFrame(X, columns=list("abc")).to_csv(folder / "a.csv")
    pd.DataFrame({"id": range(12), "vector": list(X)}).to_parquet(folder / "a.parquet")
    yield from ((path, read_rows) for path in sorted(folder.glob("a.*")))
    yield FIXTURES / "model-format-2.npz", read_model
    for kind, name in [("json", "p.json"), ("gpl", "p.gpl"), ("swatch", "p.png")]:
        rgba = np.arange(16, dtype=np.uint8).reshape(4, 4) | np.uint8([0, 0, 0, 255])
        (folder / name).write_bytes(encode_palette(rgba, kind))
        yield folder / name, lambda path: as_palette(path, "palette")
    frames = [Image.fromarray((np.eye(8, k=shift) * 200).astype(np.uint8)) for shift in range(2)]
    for name in ("i.png", "i.gif", "i.tiff", "i.webp"):
        frames[0].save(folder / name, save_all=True, append_images=frames[1:])
        yield folder / name, read_image


def main(folder):
    warnings.simplefilter("ignore")
    samples, rng = list(write_samples(folder)), np.random.default_rng(0)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    for source, read in samples:
        whole, path, refused = source.read_bytes(), folder / f"damaged{source.suffix}", 0
        for copy in range(COPIES):
            place = int(len(whole) * rng.random() ** 2)  # headers come first
            rest = rng.bytes(1 + copy % 3) + whole[place + 1 + copy % 3 :]
            path.write_bytes(whole[:place] + (rest if copy % 4 else b""))
            try:
                read(path)
            except (ValueError, OSError, MemoryError) as error:
                assert path.name in str(error), (source.name, error)
                refused += 1
        print(source.name, refused)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
