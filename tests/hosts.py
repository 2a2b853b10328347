"""Builds the small C and C++ programs with which tests use the library."""

import os
import subprocess
from pathlib import Path

from conftest import COMMAND, ROOT

LIBRARY = Path(os.environ.get("MILLPOND_LIBRARY_DIR", COMMAND.parent)).resolve() / "libmillpond.so"


def build(source: str, folder: Path) -> Path:
    """Compiles a file of `tests/` into `folder`, and returns the program."""
    (folder / "libmillpond.so.1").symlink_to(LIBRARY)
    compiler = ["c++", "-std=c++17"] if source.endswith(".cpp") else ["cc"]
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{ROOT}/include", f"-Wl,-rpath,{folder}"]
    subprocess.run([*compiler, *flags, ROOT / "tests" / source, LIBRARY, "-o", folder / "host"], check=True)
    return folder / "host"
