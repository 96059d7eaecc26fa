"""Prints pip constraints that hold every dependency at the lowest version pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

# These two conflict, and the benchmarks' peers are not tested.
LEFT_OUT = ("cuda12", "bench")


def constraints() -> list[str]:
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    groups = {"": project["dependencies"], **project["optional-dependencies"]}
    found = []
    for group, requirements in groups.items():
        for requirement in requirements:
            if requirement.startswith(f"{project['name']}["):
                continue
            if not (match := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)):
                raise SystemExit(f"{requirement} has no lower bound")
            found += [f"{match[1]}=={match[2]}"] * (group not in LEFT_OUT)
    return found


if __name__ == "__main__":
    print("\n".join(constraints()))
