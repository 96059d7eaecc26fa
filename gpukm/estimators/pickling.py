"""A pickle holds plain data and the estimator's public name, so that modules may move."""

from typing import Any

from gpukm.datasets.categories import Mixed
from gpukm.datasets.dataset import Scaling
from gpukm.kmeans.monitor import Pass
from gpukm.kmeans.prediction import Numbering

# By attribute: its key in a pickle, and the record that it holds, which is stored as a dict.
STORED: dict[str, tuple[str, Any]] = {
    "scaling_": ("scaling", Scaling),
    "history_": ("history", Pass),
    "_numbering": ("numbering", Numbering),
    "_mixed": ("mixed", Mixed),
    "_masses": ("masses", None),
    "_reading": ("reading", None),
    "_rng": ("rng", None),
}


def plain_state(attributes: dict[str, Any]) -> dict[str, Any]:
    state = dict(attributes)
    for name in STORED.keys() & attributes.keys():
        value, (key, record) = state.pop(name), STORED[name]
        if record is not None:
            value = [own._asdict() for own in value] if isinstance(value, list) else value._asdict()
        state[key] = value
    return dict(sorted(state.items()))


def restored_state(state: dict[str, Any]) -> dict[str, Any]:
    """A pickle from 0.2.0 has the attributes themselves, which pass through."""
    attributes = dict(state)
    for name, (key, record) in STORED.items():
        if key in state:
            value = attributes.pop(key)
            if record is not None:
                value = (
                    [record(**own) for own in value] if isinstance(value, list) else record(**value)
                )
            attributes[name] = value
    return attributes
