"""Write the newest versions that pyproject.toml allows, with every extra, as pip constraints."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

HEADER = "# The versions that `make` and CI install. Regenerate with `make constraints`."


def write_constraints(output_path: Path, pip_options: list[str]) -> None:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    all_extras = f".[{','.join(project['optional-dependencies'])}]"
    resolve = ["-m", "pip", "install", "-qq", "--dry-run", "--ignore-installed", "--report", "-"]
    command = [sys.executable, *resolve, *pip_options, all_extras]
    report = json.loads(subprocess.check_output(command))
    pins = [
        f"{package['metadata']['name'].lower()}=={package['metadata']['version']}"
        for package in report["install"]
        if not package["is_direct"]
    ]
    output_path.write_text("\n".join([HEADER, *sorted(pins), ""]))


if __name__ == "__main__":
    write_constraints(Path(sys.argv[1]), sys.argv[2:])
