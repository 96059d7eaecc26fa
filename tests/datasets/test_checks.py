"""What callers may pass, and what they are told when they may not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans, batched_kmeans, kmeans_plusplus
from tests.data import blobs
from tests.helpers import peak_bytes


def fit(X, device, **arguments):
    return KMeans(4, random_state=0, max_iter=3, device=device).fit(X, **arguments)


def test_every_layout_gives_the_same_bytes(device, tmp_path):
    X = blobs(150, 36)
    np.save(tmp_path / "X.npy", X)
    layouts = [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X),
    ]
    expected = fit(X, device).cluster_centers_
    for layout in layouts:
        assert_array_equal(fit(layout, device).cluster_centers_, expected)


def test_lists_booleans_and_mixed_frames():
    X = (blobs(60, 5) > 0).astype(np.float64)
    frame = pd.DataFrame(X).astype({0: bool, 1: "Int64", 2: np.float32})
    for same in (X.tolist(), X.astype(bool), frame):
        assert_array_equal(fit(same, "cpu").labels_, fit(X, "cpu").labels_)


def test_read_only_arguments_are_enough(device):
    X, init, weights = (
        blobs(90, 3, dtype=np.float64),
        blobs(4, 3, dtype=np.float64),
        np.arange(90.0),
    )
    init[0] = 1e3
    for array in (X, init, weights):
        array.flags.writeable = False
    model = KMeans(4, init=init, copy_x=False, device=device).fit(X, sample_weight=weights)
    model.cluster_centers_.flags.writeable = False
    assert_array_equal(model.predict(X), model.labels_)


def test_device_arrays_are_answered_on_the_device(cuda):
    X = blobs(150, 36)
    model = fit(
        cuda.asarray(np.ascontiguousarray(X.T)).T, "auto", sample_weight=cuda.asarray(np.ones(150))
    )
    assert model.device_ == "cuda:0" and isinstance(model.labels_, np.ndarray)
    for device in ("auto", "cpu"):
        model.set_params(device=device)
        assert_array_equal(model.predict(cuda.asarray(X)).get(), model.labels_)
        assert isinstance(model.transform(cuda.asarray(X)), cuda.ndarray)


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_tensors(where, dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(blobs(36, 150), device=where).to(getattr(torch, dtype)).T.requires_grad_()
    model = fit(tensor, where)
    assert_array_equal(model.labels_, fit(tensor.detach().float().cpu().numpy(), where).labels_)
    labels = model.predict(tensor)
    assert labels.device == tensor.device and labels.tolist() == model.labels_.tolist()
    others = (
        model.fit_predict(tensor),
        model.nearest_centers(tensor, 2)[1],
        batched_kmeans(tensor[None], 2).labels,
    )
    assert {own.dtype for own in (labels, *others)} == {torch.int64}


def test_a_tensor_of_flags():
    torch, flags = pytest.importorskip("torch"), blobs(36, 150) > 0
    assert_array_equal(fit(torch.tensor(flags).T, "cpu").labels_, fit(flags.T, "cpu").labels_)


@pytest.mark.gpu
@pytest.mark.parametrize("is_strided_batch", [False, True])
def test_a_tensor_just_written_on_another_stream(is_strided_batch):
    torch = pytest.importorskip("torch")
    X = torch.zeros(100_000, 64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        X.fill_(7)
    if is_strided_batch:  # which torch has to copy
        with torch.cuda.stream(torch.cuda.Stream()):
            centers = batched_kmeans(X.view(100, 1000, 64).mT, 1).cluster_centers
    else:
        centers = KMeans(1, device="cuda").fit(X).cluster_centers_
    assert (centers == 7).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((3, 2)), "n_samples=3 should be >= n_clusters=4"),
        (np.zeros((0, 2)), "0 sample"),
        (np.zeros((9, 0)), "0 feature"),
        (np.zeros(9), r"2D array.*\(9,\)"),
        (np.zeros((9, 2, 2)), r"2D array.*\(9, 2, 2\)"),
        ([["a", "b"]] * 9, "text"),
        ([[1, 2], [3]], "rectangular"),
        (pd.DataFrame({"a": range(9), "b": "x"}), "not a number.*'x'"),
        (pd.DataFrame({"a": range(9), "b": pd.array([1] * 8 + [None])}), "NaN in row 8, column 1"),
        (np.zeros((9, 2), complex), "Complex"),
        (np.zeros((9, 2), "datetime64[s]"), "datetime64"),
        (np.ma.masked_equal(np.eye(9), 1), "masked"),
        (np.broadcast_to(0.0, (9, 2**20 + 1)), "limit"),
    ],
)
def test_bad_data_is_described(X, message):
    with pytest.raises(ValueError, match=message):
        fit(X, "cpu")


@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "limit")]
)
def test_one_bad_value_in_the_last_row_is_found(device, value, word):
    X = blobs(3000, 3, dtype=np.float64)
    model = fit(X, device)
    X[-1, 2] = value
    for call in (model.fit, model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match=f"{word}.* row 2999, column 2"):
            call(X)


@pytest.mark.parametrize("weights", [[1] * 8 + [-1], [1] * 8 + [np.nan], [0] * 9, [1] * 8, "heavy"])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        fit(blobs(9, 2), "cpu", sample_weight=weights)


@pytest.mark.parametrize("order", "CF")
def test_narrow_input_is_never_widened_whole(order):
    X = np.asarray(
        np.random.default_rng(0).integers(256, size=(160_000, 256), dtype=np.uint8), order=order
    )
    assert peak_bytes(lambda: fit(X, "cpu")) < 2 * X.nbytes


def test_seeding_holds_no_n_by_k_matrix():
    X, k = blobs(100_000, 8), 2000
    assert peak_bytes(lambda: kmeans_plusplus(X, k, random_state=0, device="cpu")) < len(X) * k
