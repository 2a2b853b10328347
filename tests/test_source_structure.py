"""The files of each Rust crate import each other in one direction only, and a type's name has one meaning.

A name is followed through every `use` to the file that defines it, so a re-export hides no circle.
"""

import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parent.parent
PRODUCT = ["platform", "core", "derive", "connectors", "millpond", "ffi", "ffi/library", "python"]
CRATES = [*PRODUCT, "bench", "fuzz"]
NOT_CODE = re.compile(r'//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL)
INLINE_TESTS = re.compile(r"^mod tests \{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([\w:{}*,\s]+);")
ITEM = re.compile(
    r"^(?:pub\S* )?(?:\w+ +)*(?:struct|enum|trait|type|union|fn|const|static) (\w+)", re.MULTILINE
)
TYPE = re.compile(r"^(?:pub\S* )?(?:unsafe )?(?:struct|enum|trait|type|union) (\w+)", re.MULTILINE)
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")

Names = tuple[str, ...]


class Use(NamedTuple):
    is_reexport: bool
    name: str
    path: Names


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
        self.items: dict[Names, set[str]] = {}
        self.uses: dict[Names, list[Use]] = {}
        for file, text in sources.items():
            module = tuple(name for name in file.removesuffix(".rs").split("/") if name not in ("mod", "lib"))
            text = INLINE_TESTS.sub("", NOT_CODE.sub("", text))
            self.files[module], self.code[module] = file, USE.sub("", text)
            self.items[module] = set(ITEM.findall(text))
            self.uses[module] = [
                Use(bool(pub), *leaf) for pub, tree in USE.findall(text) for leaf in leaves(tree)
            ]

    def home(self, module: Names, path: Names) -> Names:
        """The module that defines `path`, as `module` writes it. For an item of another crate, `module`."""
        if not path:
            return module
        first, rest = path[0], path[1:]
        if first in ("crate", "super"):
            return self.home(() if first == "crate" else module[:-1], rest)
        used = next((full for _, name, full in self.uses[module] if name == first and full != (first,)), None)
        # A function may have the name of a module, as `merge` has.
        if (*module, first) in self.files and (rest or not used):
            return self.home((*module, first), rest)
        if used and (used[0] != first or not rest):
            return self.home(module, used + rest)
        # A glob re-export of a child module, such as `pub use ack::*`, passes on that module's items.
        for use in self.uses[module]:
            child = (*module, *use.path[:-1])
            if use.name == "*" and first in self.items.get(child, ()):
                return child
        return module

    def imports(self, module: Names) -> set[str]:
        words = set(re.findall(r"\w+", re.sub(r"\bmod \w+;", "", self.code[module])))
        paths = [tuple(path.split("::")) for path in PATH.findall(self.code[module])]
        for is_reexport, name, path in self.uses[module]:
            if name == "*" and not is_reexport:
                source = self.home(module, path[:-1])
                paths.append(path[:-1])
                paths += [(*path[:-1], use.name) for use in self.uses[source] if use.name in words]
            elif name == "*":
                if self.items[self.home(module, path[:-1])] & words:
                    paths.append(path[:-1])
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


def read_crate(name: str) -> Crate:
    folder = ROOT / name / "src"
    return Crate({path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.rs")})


def shared_type_names(crates: dict[str, Crate]) -> dict[str, list[str]]:
    """Each name that several types outside the tests have, with the files that define those types."""
    files = defaultdict(list)
    for crate_name, crate in crates.items():
        for module, file in crate.files.items():
            if not {"tests", "faults"} & set(module):
                for name in TYPE.findall(crate.code[module]):
                    files[name].append(f"{crate_name}/src/{file}")
    return {name: sorted(places) for name, places in files.items() if len(set(places)) > 1}


@pytest.mark.parametrize("crate", CRATES)
def test_no_files_of_a_crate_import_each_other_in_a_circle(crate):
    graph = read_crate(crate).graph()
    assert graph
    assert " -> ".join(circle(graph)) == ""


def test_no_two_types_of_the_product_share_a_name():
    assert shared_type_names({crate: read_crate(crate) for crate in PRODUCT}) == {}


def test_a_name_is_found_that_types_of_two_crates_share():
    first = Crate(
        {"lib.rs": "pub(crate) struct Slot; struct Other; impl T for Other {\n    type Item = u8;\n}"}
    )
    second = Crate({"a.rs": "enum Slot {}\ntype Item = u8;", "tests.rs": "struct Item;"})
    assert shared_type_names({"x": first, "y": second}) == {"Slot": ["x/src/lib.rs", "y/src/a.rs"]}


def test_publishers_and_egresses_import_nothing_from_the_log():
    core = read_crate("core").graph()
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


def test_a_circle_is_found_behind_glob_re_exports():
    sources = {
        "lib.rs": "mod a; mod b; pub use a::*; pub use b::*;",
        "a.rs": "use crate::B;\npub struct A(B);",
        "b.rs": "pub struct B;",
    }
    assert Crate(sources).graph() == {"lib.rs": set(), "a.rs": {"b.rs"}, "b.rs": set()}
    sources["b.rs"] += "\nuse crate::A;"
    assert set(circle(Crate(sources).graph())) == {"a.rs", "b.rs"}
