"""Gives a folder that CMake has installed the package in the entry points that a wheel has."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
folder = Path(sys.argv[1], f"{project['name']}-{project['version']}.dist-info")
folder.mkdir(exist_ok=True)
(folder / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
with (folder / "entry_points.txt").open("w") as file:
    for group, points in project["entry-points"].items():
        print(f"[{group}]", *(f"{x} = {y}" for x, y in points.items()), sep="\n", file=file)
