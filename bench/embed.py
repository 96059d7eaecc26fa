"""Make the real embeddings that the benchmark reads: `python -m bench.embed FOLDER`.

Needs a network, torch and transformers. The benchmark itself needs none of them.
"""

import ast
import re
import sys
import unicodedata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from transformers import AutoModel, AutoTokenizer

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE_COUNT = 60_000
DOCUMENTED_PACKAGES = ["numpy", "scipy", "sklearn", "pandas", "matplotlib", "skimage", "torch"]
TOKEN_TABLES = {
    "mbert": ("google-bert/bert-base-multilingual-cased", "word_embeddings.weight"),
    "gpt2": ("openai-community/gpt2", "wte.weight"),
}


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


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (model, suffix) in TOKEN_TABLES.items():
        with safe_open(hf_hub_download(model, "model.safetensors"), "np") as tensors:
            (key,) = (key for key in tensors.keys() if key.endswith(suffix))  # noqa: SIM118
            np.save(folder / f"{name}.npy", tensors.get_tensor(key))
    vocabulary = hf_hub_download(TOKEN_TABLES["mbert"][0], "vocab.txt")
    (folder / "mbert.txt").write_bytes(Path(vocabulary).read_bytes())
    for name, texts in {"sentences": docstring_sentences(), "names": character_names()}.items():
        (folder / f"{name}.txt").write_text("\n".join(texts), encoding="utf-8")
        np.save(folder / f"{name}.npy", embed(texts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
