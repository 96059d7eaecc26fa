"""What has been learnt about a card, kept between runs in the user's cache folder.

A record holds for one card, driver, compiler and set of kernels. A change to any starts afresh.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

Topic = Literal["check", "tuning"]


class Identity(NamedTuple):
    card: str
    uuid: str
    driver: int
    nvrtc: str
    cupy: str
    kernels: str


def folder() -> Path:
    if given := os.environ.get("GPUKM_CACHE_DIR"):
        return Path(given)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpukm"


def path_of(identity: Identity, topic: Topic) -> Path:
    return folder() / f"{topic}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.json"


def read(identity: Identity, topic: Topic) -> Any:
    """What was written, or None if it is absent or damaged."""
    try:
        return json.loads(path_of(identity, topic).read_bytes())[topic]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def write(identity: Identity, topic: Topic, value: Any) -> Path:
    path = path_of(identity, topic)
    write_whole(path, json.dumps({**identity._asdict(), topic: value}, indent=1).encode())
    return path


def write_whole(path: Path, content: bytes) -> None:
    """So that another process reads all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
        Path(drafts, path.name).write_bytes(content)
        Path(drafts, path.name).replace(path)


def forget(identity: Identity) -> None:
    path_of(identity, "check").unlink(missing_ok=True)
    path_of(identity, "tuning").unlink(missing_ok=True)


def forget_all() -> int:
    """Remove every card's records, and count them."""
    paths = [
        path for topic in ("check", "tuning") for path in folder().glob(f"{topic}-{'?' * 16}.json")
    ]
    for path in paths:
        path.unlink()
    return len(paths)
