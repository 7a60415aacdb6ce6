"""Importing an app's code, so that each of its files runs once, whatever names it is imported by."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from importlib import import_module, util
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from waystate.cli.app_layout import find_outside, layout_of, module_in, source_of
from waystate.values.text import read_bytes

_LIBRARIES = (
    "<",
    str(Path(__file__).resolve().parent.parent) + os.sep,
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
)


def is_library(file: str) -> bool:
    """Whether a file of code is Python's, waystate's or an installed one, and so not the user's own."""
    return file.startswith(_LIBRARIES)


def import_name(name: str) -> ModuleType:
    """A module, looked for in the working folder first."""
    _install_finder()
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    return import_module(name)


def import_file(file: Path) -> ModuleType:
    """A file, imported through the packages that it belongs to."""
    read_bytes(file)  # Says why, if it cannot be read.
    # After a link, `..` does not lead to the folder that is written before it.
    layout = layout_of(file.parent.resolve() / file.name if ".." in file.parts else file.absolute())
    finder, (top, *inner) = _install_finder(), layout.chain
    name, others = _module_name(top), find_outside(_module_name(top), top.parent)
    sys.path[:0] = [each for each in dict.fromkeys(map(str, layout.first)) if each not in sys.path]
    sys.path += [each for each in dict.fromkeys(map(str, layout.last)) if each not in sys.path]
    if layout.gives_way:
        finder.skipped[name] = top.parent
        name += "_"
    # A namespace package may have more parts elsewhere.
    parts = others.submodule_search_locations if others and others.origin is None and not layout.gives_way else None
    module = _import_as(name, top, finder, parts or ())
    for path in inner:
        parent, module = module, _import_as(f"{module.__name__}.{_module_name(path)}", path, finder)
        vars(parent).setdefault(_module_name(path), module)
    return module


def import_advice(error: ImportError, file: Path) -> str:
    """Advice for a failed import of a module that is in a folder above the app's file. Empty if there is none."""
    name = (error.name or "").partition(".")[0]
    found = filter(None, (module_in(folder, name) for folder in file.absolute().parents if name))
    own = next((each for each in found if each.is_file() or any(each.glob("*.py"))), None)
    if own is None:
        return ""
    if name not in sys.modules:
        return f"\n{own} is not on Python's path. Run the command in {own.parent}, or add that to PYTHONPATH."
    if _is_at(sys.modules[name], own):
        return ""
    other = getattr(sys.modules[name], "__file__", None) or "built into Python"
    return f"\nAnother module named {name!r} ({other}) hides {own}. Rename yours, or import from it relatively."


def _module_name(path: Path) -> str:
    return (path.name if path.is_dir() else path.stem).replace(".", "_")


def _identity(file: str | Path) -> str:
    """A key that is equal for two paths to one module. Packages that symlink one `__init__.py` get different keys."""
    return os.path.realpath(os.path.dirname(file) if os.path.basename(file) == "__init__.py" else file)


def _is_at(module: ModuleType, path: Path) -> bool:
    places = (getattr(module, "__file__", None), *getattr(module, "__path__", ()))
    return _identity(path) in {_identity(each) for each in places if each}


def _import_as(name: str, path: Path, finder: "_OnceFinder", other_parts: Sequence[str] = ()) -> ModuleType:
    """Import the file or folder as `name`. If another module has that name, underscores are appended."""
    while name in sys.modules:
        if _is_at(sys.modules[name], path):
            return sys.modules[name]
        name += "_"
    if (known := finder.module_at(path)) is not None:
        return sys.modules.setdefault(name, known)
    file = path / "__init__.py" if path.is_dir() else path
    if file.exists():
        spec = util.spec_from_file_location(name, file, loader=_AppLoader(name, str(file)))
        assert spec is not None
    else:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(path), *other_parts]
    module = sys.modules[name] = util.module_from_spec(spec)
    finder.names[_identity(path)] = name
    try:
        assert spec.loader is not None
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return sys.modules.get(name, module)


class _AppLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(source_of(Path(self.path)), self.path, "exec", dont_inherit=True)


class _AliasLoader(SourceFileLoader):
    """Registers an imported module under a second name, without running it again."""

    def __init__(self, name: str, path: str, module: ModuleType) -> None:
        super().__init__(name, path)
        self._module = module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = self._module


class _OnceFinder:
    """An import finder that never runs a user's file twice, even if it is imported under two names.

    It stays in `sys.meta_path`, since a step may import long after the app has loaded.
    """

    def __init__(self) -> None:
        # The name that each file ran under, by its identity.
        self.names: dict[str, str] = {}
        # For a name that the app left to a library, the folder in which not to look for it.
        self.skipped: dict[str, Path] = {}

    def module_at(self, path: str | Path) -> ModuleType | None:
        module = sys.modules.get(self.names.get(_identity(path), ""))
        return module if module is not None and _is_at(module, Path(path)) else None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self.skipped:
            return find_outside(name, self.skipped[name])
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.origin is None or not spec.has_location or is_library(spec.origin):
            return spec
        known = self.module_at(spec.origin)
        if known is None:
            self.names[_identity(spec.origin)] = name
        elif target is None:  # A target is a module that is being reloaded on purpose.
            spec.loader = _AliasLoader(name, spec.origin, known)
        return spec


def _install_finder() -> _OnceFinder:
    finder = next((each for each in sys.meta_path if isinstance(each, _OnceFinder)), None)
    if finder is None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := _OnceFinder())
    return finder
