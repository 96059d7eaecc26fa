"""The default memory limit inside a container."""

import pytest

from gpukm import KMeans
from gpukm.backends import host_memory
from tests.data import blobs

MB = 10**6


@pytest.fixture
def container(monkeypatch, tmp_path):
    def make(membership, files):
        for name, text in {"cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n", encoding="ascii")
        monkeypatch.setattr(host_memory, "MEMBERSHIP", tmp_path / "cgroup")
        monkeypatch.setattr(host_memory, "MOUNT", tmp_path)

    return make


def group(folder, limit, used, cached=0):
    return {
        f"{folder}memory.max": limit,
        f"{folder}memory.current": used,
        f"{folder}memory.stat": f"anon 5\ninactive_file {cached}",
    }


def test_what_is_in_use_counts_and_cached_files_do_not(container):
    container("0::/", group("", 100 * MB, 90 * MB, cached=20 * MB))
    assert host_memory.available_bytes() == 30 * MB


def test_the_tightest_enclosing_group_decides(container):
    container("0::/job/step", group("job/", 50 * MB, 45 * MB) | group("job/step/", "max", MB))
    assert host_memory.available_bytes() == 5 * MB


def test_version_one_with_the_hosts_path(container):
    files = {"limit_in_bytes": 9 * MB, "usage_in_bytes": 7 * MB, "stat": f"total_active_file {MB}"}
    container(
        "4:memory:/docker/abc\n1:cpu:/", {f"memory/memory.{name}": v for name, v in files.items()}
    )
    assert host_memory.available_bytes() == 3 * MB


def test_a_nearly_full_container_streams(container):
    X = blobs(40_000, 2)
    model = KMeans(2, init=X[:2], max_iter=1, device="cpu")
    assert not model.fit(X).streamed_
    container("0::/", group("", 10_000 * MB, 9_996 * MB))
    assert model.fit(X).streamed_
