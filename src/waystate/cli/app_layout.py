"""Which package a Python file belongs to, and where its imports are to be found.

A path does not say so, since any folder can be a package. The file's imports do, and they are read without running it:
trying one layout after another would run its code twice.
"""

import ast
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from waystate.values.errors import WaystateError
from waystate.values.text import decode, read_bytes


@dataclass(frozen=True, slots=True)
class Layout:
    """How to import a file.

    `chain` lists the folders of its packages, outermost first, and then the file, unless that is an `__init__.py`.
    `first` and `last` go at the two ends of `sys.path`. `gives_way` means that a standard or installed module has the
    same name as the outermost, which must then be imported under another name.
    """

    chain: list[Path]
    first: list[Path]
    last: list[Path]
    gives_way: bool


class _Import(NamedTuple):
    """`from MODULE import MEMBER`, or `import MODULE`. `start` is the folder that a relative one starts from."""

    start: Path | None
    module: tuple[str, ...]
    member: str | None
    # Whether it stands in a `try`, so that the file may run without it.
    tried: bool = False

    @property
    def parts(self) -> tuple[str, ...]:
        return self.module if self.member is None else (*self.module, self.member)

    def reaches_into(self, folder: Path) -> bool:
        """Whether the import names this folder, followed by a module inside it."""
        named = self.start is None and self.parts[0] == folder.name and len(self.parts) > 1
        return named and module_in(folder, self.parts[1]) is not None

    def is_hidden_in(self, folder: Path) -> bool:
        """Whether the import needs a package, but the folder has a plain module of that name, which would shadow it."""
        if self.start is not None or len(self.module) < 2 or self.module[0] in sys.modules:
            return False
        return module_in(folder, self.module[0]) == folder / f"{self.module[0]}.py"


def layout_of(file: Path) -> Layout:
    """The layout of the file at an absolute path.

    It is a script, unless `__init__.py` or its imports show a package.
    """
    if file != file.resolve():
        file = max(file, file.resolve(), key=_imports_found)
    imports = _reachable_imports(file)
    nearest, projects = _above_packages(file.parent), _projects(file)
    root = _root(nearest, imports, projects)
    inner = file.parent if file.name == "__init__.py" else file
    chain = [each for each in (*reversed(inner.parents), inner) if root in each.parents] or [file]
    first, last = [root], [nearest]
    relative = [each for each in imports if each.start is not None]
    if relative and all(each.tried for each in relative):
        first.insert(0, nearest)  # It is written to run as a script too, whose siblings come before any library.
    for project in projects:
        # Ahead of what is installed only if it must be: its other files could hide a library.
        packages = {project / each.parts[0] for each in imports if each.start is None}
        used = any(_is_package(folder) and any(each.reaches_into(folder) for each in imports) for folder in packages)
        (first if used else last).append(project)
    return Layout(chain, first, last, _gives_way(chain[0], imports))


def source_of(file: Path) -> str | bytes:
    """A file's source, for `compile`. UTF-16, which some shells write, is decoded here, since `compile` cannot."""
    data = read_bytes(file)
    return data if json.detect_encoding(data).startswith("utf-8") else decode(data, file)


def module_in(folder: Path, name: str) -> Path | None:
    """The file or the folder that has that module's name."""
    if os.path.isfile(folder / f"{name}.py") and not _is_package(folder / name):
        return folder / f"{name}.py"
    return folder / name if os.path.isdir(folder / name) else None


def find_outside(name: str, folder: Path) -> ModuleSpec | None:
    """The top-level module of that name that Python would find without `folder`."""
    return PathFinder.find_spec(name, [each for each in sys.path if Path(each).resolve() != folder.resolve()])


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


def _above_packages(folder: Path) -> Path:
    while _is_package(folder) and folder != folder.parent:
        folder = folder.parent
    return folder


def _root(nearest: Path, imports: list[_Import], projects: list[Path]) -> Path:
    """The folder that the file's dotted name starts from: `nearest`, or one above if the imports need it."""
    folders = [nearest, *nearest.parents]
    spelled = [folder.parent for each in imports if (folder := _package_named(each, folders))]
    climbed = [each.start.parent for each in imports if each.start in folders and each.start is not None]
    if nearest.parents and any(each.is_hidden_in(nearest) for each in imports):
        climbed.append(nearest.parent)
    root = max([nearest, *spelled, *climbed], key=folders.index)
    if root == nearest or root in spelled:
        return root
    # Relative imports give only the least depth. The name is that which `python -m` would be given, if there is one.
    searched = {Path(each).resolve() for each in (*map(str, projects), *sys.path)}
    return next((each for each in (root, *root.parents) if each.resolve() in searched), _above_packages(root))


def _package_named(imported: _Import, folders: list[Path]) -> Path | None:
    """Of the folders above a file, from the nearest out, the one that an absolute import means."""
    folder = next(filter(imported.reaches_into, folders), None)
    if folder is None:
        return None
    sibling = module_in(folders[0], folder.name)
    if sibling is not None and (_is_package(sibling) or (sibling.suffix and len(imported.module) == 1)):
        return None
    return None if not _is_package(folder) and _is_taken(folder.name, folder) else folder


def _is_taken(name: str, own: Path) -> bool:
    """Whether a standard or installed module, other than `own` or one in it, has the name."""
    spec = find_outside(name, own.parent)
    installed = spec is not None and spec.origin is not None and own not in Path(spec.origin).parents
    return name in sys.stdlib_module_names or installed


def _gives_way(top: Path, imports: list[_Import]) -> bool:
    name = top.name if top.is_dir() else top.stem
    imports_name = any(each.start is None and each.parts[0] == name for each in imports)
    if _is_package(top):
        return name in sys.stdlib_module_names and not imports_name
    if top.is_dir():
        return _is_taken(name, top)
    # A script that imports its own name, as an `agents.py` may, means the library.
    return name in sys.stdlib_module_names or (imports_name and _is_taken(name, top))


def _projects(file: Path) -> list[Path]:
    """The folders above the file where `python -m` might be run: the working one, and that of its `pyproject.toml`."""
    marked = next((each for each in file.parents if os.path.isfile(each / "pyproject.toml")), None)
    working = Path(os.curdir).resolve()
    return [each for each in file.parents if each == marked or each.resolve() == working]


def _imports_found(file: Path) -> int:
    """How many of the file's imports resolve near it. This decides between importing a symlink and its target."""
    nearest = _above_packages(file.parent)
    return sum(
        module_in(each.start or nearest, each.parts[0]) is not None or any(map(each.reaches_into, file.parents))
        for each in _imports(file)
    )


def _reachable_imports(file: Path) -> list[_Import]:
    """The imports of the file, of its packages, and of all that these reach by relative imports."""
    nearest = _above_packages(file.parent)
    waiting = [file, *(each / "__init__.py" for each in file.parents if nearest in each.parents)]
    found: dict[Path, list[_Import]] = {}
    while waiting:
        if (real := (current := waiting.pop()).resolve()) not in found:
            found[real] = _imports(current)
            waiting += [path for each in found[real] if each.start for path in _files(each.start, each.parts)]
    return [each for imports in found.values() for each in imports]


def _files(folder: Path, parts: Iterable[str]) -> Iterator[Path]:
    """The files that run when `parts` is imported from `folder`."""
    candidates = [folder / "__init__.py"]
    for part in parts:
        candidates += [folder / f"{part}.py", folder / part / "__init__.py"]
        folder /= part
    return filter(os.path.isfile, candidates)


def _imports(file: Path) -> list[_Import]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source_of(file))
    except (SyntaxError, ValueError, RecursionError, WaystateError):  # Importing it says what is wrong.
        return []
    tried = {node for each in ast.walk(tree) if isinstance(each, ast.Try) for node in each.body}
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [_Import(None, tuple(each.name.split(".")), None) for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            start = file.parents[node.level - 1] if node.level else None
            module = tuple(node.module.split(".")) if node.module else ()
            found += [_Import(start, module, each.name, node in tried) for each in node.names]
    return found
