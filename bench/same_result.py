"""The default fit beside other libraries' defaults, from an array to centres and every label."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

from bench import data, peers
from bench.measure import Case, Line
from bench.trials import our_trials, their_trials, trials_line


def compare(load: Callable[[], data.Data], k: int, rivals: dict[str, peers.Fit]) -> Iterator[Line]:
    rows = load()
    ours = our_trials(rows, k)
    for name, fit in rivals.items():
        yield trials_line(rows.work(k), name, ours, their_trials(fit, rows, k))


def run(options: Namespace) -> Iterator[Case]:
    resnet = partial(data.embeddings, options.embeddings, "resnet")
    yield Case("resnet", partial(compare, resnet, 256, peers.installed()))
    scikit_learn: dict[str, peers.Fit] = {"scikit-learn": peers.scikit_learn}
    yield Case("pixels", partial(compare, data.pixels, 64, scikit_learn))
    yield Case("table", partial(compare, data.table, 10, scikit_learn))
    if options.embeddings:
        tfidf = partial(data.tfidf, options.embeddings)
        yield Case("TF-IDF", partial(compare, tfidf, 100, scikit_learn))
