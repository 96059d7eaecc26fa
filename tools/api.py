"""Writes docs/api.md from the public names' signatures and docstrings: `python -m tools.api`."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpukm
from gpukm.analysis.choice import KChoice
from gpukm.analysis.features import Feature
from gpukm.analysis.profiles import Cluster, Flag, Profiles
from gpukm.estimators.centers import CenterEstimator

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """\
# API reference

<!-- Generated from docstrings by `python -m tools.api`. Edit those, not this page. -->

Bad input or a bad setting is a `ValueError` or a `TypeError` that names the cause."""
SHARED = "Models with centres"
RESULTS = KChoice, Profiles, Cluster, Feature, Flag  # returned, but not attributes of gpukm
LISTS = ("Parameters", "Attributes", "Returns", "Raises", "Yields")
WIDTH = 100


def signature(name: str, item: Any) -> str:
    """With defaults but no annotations, since the docstring gives the types."""
    own = [p for p in inspect.signature(item).parameters.values() if p.name not in ("self", "cls")]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in own])
    return "\n".join(textwrap.wrap(f"{name}{bare}", WIDTH, subsequent_indent="    "))


def _entries(body: str) -> Iterator[str]:
    for head, rest in re.findall(r"^(\S.*)\n?((?:[ ]+.*\n?)*)", body, re.M):
        names, _, kind = head.partition(" : ")
        if not re.fullmatch(r"[\w*]+(, [\w*]+)*", names):  # prose among the entries
            yield f"- {' '.join(f'{head} {rest}'.split())}"
            continue
        shown = ", ".join(f"`{name}`" for name in names.split(", "))
        entry = shown + f" ({kind})" * bool(kind) + f": {' '.join(rest.split())}" * bool(rest)
        yield textwrap.fill(
            entry, WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
        )


def as_markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a numpydoc docstring."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring), flags=re.M)
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        else:
            yield f"**{title}**"
            yield "\n".join(_entries(body)) if title in LISTS else body.strip()


def _members(kind: type, prefix: str) -> Iterator[str]:
    """Its documented methods and properties, less those that `SHARED` or scikit-learn describe."""
    bases = [own for own in kind.__mro__ if own.__module__.startswith("gpukm")]
    bases = bases[: bases.index(CenterEstimator)] if CenterEstimator in bases[1:] else bases
    names = dict.fromkeys(name for base in bases for name in vars(base) if name[0] != "_")
    for name in names:
        member = getattr(kind, name)
        is_ours = inspect.isroutine(member) and member.__module__.startswith("gpukm")
        if (is_ours or isinstance(member, property)) and member.__doc__:
            yield f"### {prefix}{name}"
            if is_ours:
                yield f"```text\n{signature(name, member)}\n```"
            yield from as_markdown(member.__doc__)


def section(name: str, item: Any) -> Iterator[str]:
    yield f"## {name}"
    is_class = inspect.isclass(item)
    is_made_by_users = is_class and hasattr(item, "fit")
    if is_made_by_users or inspect.isfunction(item):
        yield f"```text\n{signature(f'gpukm.{name}', item)}\n```"
    yield from as_markdown(item.__doc__ or "")
    if is_class and issubclass(item, CenterEstimator):
        yield f"It has all that [{SHARED.lower()}](#{SHARED.lower().replace(' ', '-')}) have."
    if is_class and (issubclass(item, tuple) or dataclasses.is_dataclass(item)):
        fields = getattr(item, "_fields", None) or [own.name for own in dataclasses.fields(item)]
        if absent := [n for n in fields if n[0] != "_" and n not in item.__doc__]:
            yield f"It also has {', '.join(f'`{field}`' for field in absent)}."
    if is_class:
        yield from _members(item, f"{name}.")
    for inner in getattr(item, "__all__", []):
        yield f"### {name}.{inner}"
        yield f"```text\n{signature(f'gpukm.{name}.{inner}', getattr(item, inner))}\n```"
        yield from as_markdown(getattr(item, inner).__doc__)


def page() -> str:
    items = {name: getattr(gpukm, name) for name in gpukm.__all__}
    items |= {kind.__name__: kind for kind in RESULTS}
    rows = [
        f"| [`{name}`](#{name.lower()}) | {inspect.cleandoc(item.__doc__).splitlines()[0]} |"
        for name, item in items.items()
    ]
    parts = [INTRODUCTION, "\n".join(["| Name | Purpose |", "|---|---|", *rows])]
    parts += [f"## {SHARED}", *_members(CenterEstimator, "model.")]
    parts += [part for name, item in items.items() for part in section(name, item)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
