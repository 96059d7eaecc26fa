"""Make the real embeddings that the benchmark reads: `python -m bench.embed --help`.

Needs a network, torch and transformers. The benchmark itself needs none of them.
"""

import argparse
import ast
import re
import sys
import unicodedata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import safe_open
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoFeatureExtractor, AutoModel, AutoTokenizer

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE_COUNT = 60_000
DOCUMENTED_PACKAGES = ["numpy", "scipy", "sklearn", "pandas", "matplotlib", "skimage", "torch"]
TOKEN_TABLES = {
    "mbert": ("google-bert/bert-base-multilingual-cased", "word_embeddings.weight"),
    "gpt2": ("openai-community/gpt2", "wte.weight"),
}
SPEECH_MODEL = "openai/whisper-tiny"
SPEECH_WINDOWS = 40  # of 30 seconds and 1,500 frames each
IMAGE_MODEL = "microsoft/resnet-50"
IMAGE_SIZE = 1024, 704
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225


def docstring_sentences() -> list[str]:
    """Distinct English sentences from the docstrings of installed packages."""
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    sentences: set[str] = set()
    for spec in map(find_spec, DOCUMENTED_PACKAGES):
        assert spec and spec.origin, f"install all of {DOCUMENTED_PACKAGES}"
        for path in Path(spec.origin).parent.rglob("*.py"):
            try:
                nodes = ast.walk(ast.parse(path.read_bytes()))
            except SyntaxError:  # written for a newer Python
                continue
            for text in (ast.get_docstring(n) or "" for n in nodes if isinstance(n, documented)):
                parts = re.split(r"(?<=\.)\s+|\n\n", text)
                sentences.update(" ".join(part.split()) for part in parts if ">>>" not in part)
    prose = sorted(s for s in sentences if 30 <= len(s) <= 200 and "--" not in s)
    return [prose[i] for i in np.random.default_rng(0).permutation(len(prose))[:SENTENCE_COUNT]]


def character_names() -> list[str]:
    """Unicode's names, such as "greek small letter pi", less the 93,000 numbered ideographs."""
    names = (unicodedata.name(chr(code), "").lower() for code in range(sys.maxunicode))
    return [name for name in names if name and not name.startswith("cjk unified")]


def embed(sentences: list[str]) -> np.ndarray:
    tokenizer = AutoTokenizer.from_pretrained(SENTENCE_MODEL)
    model = AutoModel.from_pretrained(SENTENCE_MODEL)
    vectors = np.empty((len(sentences), model.config.hidden_size), np.float32)
    by_length = np.argsort([len(tokens) for tokens in tokenizer(sentences)["input_ids"]])
    for batch in np.array_split(by_length, len(sentences) // 64):
        tokens = tokenizer([sentences[i] for i in batch], padding=True, return_tensors="pt")
        with torch.inference_mode():
            states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        vectors[batch] = torch.nn.functional.normalize(states.sum(1)).numpy()
    return vectors


def write_text(folder: Path) -> None:
    for name, (model, suffix) in TOKEN_TABLES.items():
        with safe_open(hf_hub_download(model, "model.safetensors"), "np") as tensors:
            (key,) = (key for key in tensors.keys() if key.endswith(suffix))  # noqa: SIM118
            np.save(folder / f"{name}.npy", tensors.get_tensor(key))
    for name, texts in {"sentences": docstring_sentences(), "names": character_names()}.items():
        (folder / f"{name}.txt").write_text("\n".join(texts), encoding="utf-8")
        np.save(folder / f"{name}.npy", embed(texts))


def write_speech(folder: Path, recordings: Path) -> None:
    """The encoder's frames for the first 20 minutes of the WAV files, joined end to end."""
    extractor = AutoFeatureExtractor.from_pretrained(SPEECH_MODEL)
    encoder = AutoModel.from_pretrained(SPEECH_MODEL).encoder
    paths = [path for path in sorted(recordings.rglob("*.wav")) if "silence" not in path.parts]
    sound = np.concatenate([
        resample_poly(samples / 2**15, extractor.sampling_rate, rate)
        for rate, samples in map(wavfile.read, paths)
    ])  # fmt: skip
    frames = []
    for window in sound[: SPEECH_WINDOWS * extractor.n_samples].reshape(SPEECH_WINDOWS, -1):
        spectrum = extractor(window, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        with torch.inference_mode():
            frames.append(encoder(spectrum.input_features).last_hidden_state[0].numpy())
    np.save(folder / "speech.npy", np.concatenate(frames))


def write_images(folder: Path, photographs: Path) -> None:
    """Every position of the third stage's feature map, and of the second's in 96 columns."""
    model = AutoModel.from_pretrained(IMAGE_MODEL)
    del model.encoder.stages[3]
    second, third = [], []
    for path in sorted(photographs.glob("*.jpg")):
        image = np.asarray(Image.open(path).convert("RGB").resize(IMAGE_SIZE)) / 255
        batch = torch.from_numpy((image - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]
        with torch.inference_mode():
            maps = model(batch.float(), output_hidden_states=True).hidden_states
        second.append(maps[2][0].flatten(1).T.numpy())
        third.append(maps[3][0].flatten(1).T.numpy())
    np.save(folder / "resnet.npy", np.ascontiguousarray(np.concatenate(third)))
    # Principal components of unit length, the way descriptors are stored for vector search.
    X = np.concatenate(second)
    X -= X.mean(axis=0)
    X = X @ np.linalg.eigh(X.T @ X)[1][:, :-97:-1]
    np.save(folder / "descriptors.npy", X / np.linalg.norm(X, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.embed", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", action="store_true", help="token tables, sentences and names")
    parser.add_argument("--speech", type=Path, help="a folder with 20 minutes of 16-bit WAV files")
    parser.add_argument("--photographs", type=Path, help="a folder of about a dozen JPEG files")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.speech:
        write_speech(options.folder, options.speech)
    if options.photographs:
        write_images(options.folder, options.photographs)
    if options.text:
        write_text(options.folder)


if __name__ == "__main__":
    main()
