"""How much more memory this process may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


class _Version(NamedTuple):
    folder: str
    limit: str
    usage: str
    prefix: str  # of the lines in memory.stat that include the group's children


# By how /proc/self/cgroup names the controller: version 2, then version 1.
VERSIONS = {
    "": _Version("", "memory.max", "memory.current", ""),
    "memory": _Version("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_bytes() -> int:
    """The least of what the machine and each enclosing control group have left."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *_left_in_groups()]))


def _left_in_groups() -> Iterator[int]:
    lines = MEMBERSHIP.read_text(encoding="utf-8").splitlines() if MEMBERSHIP.exists() else []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if version := VERSIONS.get(controller):
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):  # a container sees its own group as the root
                with suppress(OSError, ValueError):  # out of sight, or its limit is "max"
                    yield _left_in(MOUNT / version.folder / group, version)


def _left_in(group: Path, version: _Version) -> int:
    def read(name: str) -> str:
        return (group / name).read_text(encoding="ascii")

    limit = int(read(version.limit))
    sizes = dict(line.split() for line in read("memory.stat").splitlines())
    # Cached files count as used, but give way to anything else.
    cached = sum(int(sizes.get(f"{version.prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return limit - int(read(version.usage)) + cached
