"""The files of the core import each other in one direction only.

A name is followed through every `use` to the file that defines it, so a re-export hides no circle.
"""

import graphlib
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

CORE = Path(__file__).parent.parent / "core" / "src"
NOT_CODE = re.compile(r'//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL)
INLINE_TESTS = re.compile(r"^mod tests \{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([\w:{}*,\s]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")

Names = tuple[str, ...]


def leaves(tree: str) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` brings in, with its path."""
    prefixes: list[Names] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        text, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(name for name in text.split("::") if name not in ("", "self"))
        if mark == "{":
            prefixes.append(path)
        elif text:
            yield alias or path[-1], path
        if mark == "}":
            prefixes.pop()


class Crate:
    def __init__(self, sources: dict[str, str]) -> None:
        self.files: dict[Names, str] = {}
        self.code: dict[Names, str] = {}
        self.uses: dict[Names, list[tuple[bool, str, Names]]] = {}
        for file, text in sources.items():
            module = tuple(name for name in file.removesuffix(".rs").split("/") if name not in ("mod", "lib"))
            text = INLINE_TESTS.sub("", NOT_CODE.sub("", text))
            self.files[module], self.code[module] = file, USE.sub("", text)
            self.uses[module] = [
                (bool(pub), *leaf) for pub, tree in USE.findall(text) for leaf in leaves(tree)
            ]

    def home(self, module: Names, path: Names) -> Names:
        """The module that defines `path`, as `module` writes it. For another crate's, it is `module`."""
        if not path:
            return module
        first, rest = path[0], path[1:]
        if first in ("crate", "super"):
            return self.home(() if first == "crate" else module[:-1], rest)
        used = next((full for _, name, full in self.uses[module] if name == first and full != (first,)), None)
        # A function may have the name of a module, as `merge` has.
        if (*module, first) in self.files and (rest or not used):
            return self.home((*module, first), rest)
        return self.home(module, used + rest) if used and (used[0] != first or not rest) else module

    def imports(self, module: Names) -> set[str]:
        words = set(re.findall(r"\w+", re.sub(r"\bmod \w+;", "", self.code[module])))
        paths = [tuple(path.split("::")) for path in PATH.findall(self.code[module])]
        for is_reexport, name, path in self.uses[module]:
            if name == "*":
                source = self.home(module, path[:-1])
                paths += [
                    path[:-1],
                    *((*path[:-1], name) for _, name, _ in self.uses[source] if name in words),
                ]
            elif not is_reexport or name in words:
                paths.append(path)
        return {self.files[self.home(module, path)] for path in paths} - {self.files[module]}

    def graph(self) -> dict[str, set[str]]:
        return {file: self.imports(module) for module, file in self.files.items()}


def circle(graph: dict[str, set[str]]) -> list[str]:
    """Some files, each of which imports the next and the last of which is the first."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


@pytest.fixture(scope="module")
def core():
    return Crate({path.relative_to(CORE).as_posix(): path.read_text() for path in CORE.rglob("*.rs")}).graph()


def test_no_files_of_the_core_import_each_other_in_a_circle(core):
    assert "egress/queue.rs" in core["egress/worker.rs"]
    assert " -> ".join(circle(core)) == ""


def test_publishers_and_egresses_import_nothing_from_the_log(core):
    users = [file for file, imports in core.items() if any(other.startswith("wal/") for other in imports)]
    assert "pipeline.rs" in users
    assert [file for file in users if file.startswith(("publisher/", "egress/"))] == []


@pytest.mark.parametrize(
    ("inner", "is_circle"),
    [
        ("use crate::A;", True),
        ("use crate::{a::{self, A as Other}, Nothing};", True),
        ("fn f() { super::super::A::new() }", True),
        ("use crate::*; fn f(_: A) {}", True),
        ('// use crate::A;\nconst TEXT: &str = "crate::A";', False),
        ("use super::*;", False),
    ],
)
def test_a_circle_is_found_behind_re_exports(inner, is_circle):
    sources = {
        "lib.rs": "mod a; mod b; pub use a::A; pub use b::B;",
        "a.rs": "use crate::B; pub struct A(B);",
        "b/mod.rs": "mod inner; pub(crate) use inner::B;",
        "b/inner.rs": inner + "\npub struct B;",
    }
    assert set(circle(Crate(sources).graph())) == ({"a.rs", "b/inner.rs"} if is_circle else set())
