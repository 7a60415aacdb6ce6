"""Finding the workflows that `--app` names, and those of the shipped demos."""

import os
import pkgutil
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from importlib import import_module, util
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from waystate.machine.workflow import Workflow, compiled
from waystate.values.errors import WaystateError
from waystate.values.text import read_bytes, read_text

if TYPE_CHECKING:
    from waystate.config import Config

_PACKAGE = Path(__file__).resolve().parent.parent
EXAMPLES = _PACKAGE / "examples"


@dataclass(frozen=True, slots=True)
class App:
    """What `--app` named. `config` is there for a YAML file, and `module` for Python."""

    source: str
    workflows: list[Workflow]
    deps: Any = None
    config: "Config | None" = None
    module: ModuleType | None = None


def is_yaml(source: str) -> bool:
    """Whether it names a file for the YAML loader, which reads JSON too."""
    return source.lower().endswith((".yaml", ".yml", ".json"))


def load_app(source: str) -> App:
    """Load FILE.yaml, FILE.py, a package's folder or MODULE."""
    if is_yaml(source):
        from waystate.config import load_config

        config = load_config(os.path.expanduser(source))
        return App(source, list(config.workflows), config=config)
    module = imported(source)
    names = vars(module)
    listed = getattr(module, "workflows", None)
    if isinstance(listed, list | tuple):
        if not all(isinstance(each, Workflow) for each in listed):
            raise WaystateError("INVALID_APP", f"`workflows` in {source} must hold only Workflow objects.")
    else:
        listed = {id(each): each for each in names.values() if isinstance(each, Workflow)}.values()
    if not listed:
        advice = "Define a Workflow at its top level, or a list named `workflows`."
        raise WaystateError("INVALID_APP", f"{source} has no workflows. {advice}")
    deps = names.get("deps")
    return App(source, list(listed), None if isinstance(deps, ModuleType) else deps, module=module)


def imported(source: str) -> ModuleType:
    """A file or a module, or an error that names the line at which it failed."""
    path = Path(os.path.expanduser(source))
    is_file = source.lower().endswith(".py") or not all(part.isidentifier() for part in source.split("."))
    try:
        if is_file or os.path.isfile(path / "__init__.py"):
            return _from_file(path / "__init__.py" if os.path.isdir(path) else path)
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
        return import_module(source)
    except (Exception, SystemExit) as error:
        place = _place(error)
        if isinstance(error, WaystateError) and place is None:
            raise
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            advice = "--app takes FILE.py, MODULE or FILE.yaml."
            raise WaystateError("INVALID_APP", f"There is no module {source!r}. {advice}") from None
        what = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
        if isinstance(error, SystemExit):
            what = 'It exits when it is imported. Put what it runs under `if __name__ == "__main__":`.'
        code = error.code if isinstance(error, WaystateError) else "INVALID_APP"
        raise WaystateError(code, f"{source} cannot be loaded.\n{place or source}: {what}") from error


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Python itself cannot read UTF-16, which some editors and shells write.
        data = read_bytes(self.path)
        wide = b"\0" in data[:4] or data[:2] in (b"\xff\xfe", b"\xfe\xff")
        return compile(read_text(self.path) if wide else data, self.path, "exec", dont_inherit=True)


def _from_file(path: Path) -> ModuleType:
    read_bytes(path)  # Says why, if it cannot be read.
    path = Path(os.path.abspath(path))
    folder, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder, parts = folder.parent, [folder.name, *parts]
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    # A file in a package is imported through it, so that its relative imports work.
    top = path if folder == path.parent else folder / parts[0] / "__init__.py"
    module = _executed(parts[0].replace(".", "_"), top)
    return import_module(".".join([module.__name__, *parts[1:]]))


def _executed(name: str, path: Path) -> ModuleType:
    # The file may share its name with another module, such as the standard library's `queue`.
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = util.spec_from_file_location(name, path, loader=_Loader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _place(error: BaseException) -> str | None:
    """The innermost line of the user's own code."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    others = (str(_PACKAGE) + os.sep, "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
    for file, number in reversed(places):
        if not file.startswith(others):
            return f"{file.removeprefix(os.getcwd() + os.sep)}:{number}"
    return None


def demos() -> list[str]:
    """The names of the shipped demos."""
    return [each.name for each in pkgutil.iter_modules([str(EXAMPLES)]) if each.ispkg]


def demo_with(workflow: str, digest: str) -> App | None:
    """The shipped demo that has a workflow of just that shape. Only those that mention its name are imported."""
    for name in sorted(demos(), key=lambda name: name != workflow):
        sources = (each for each in (EXAMPLES / name).iterdir() if each.suffix in (".py", ".yaml"))
        if name != workflow and not any(f'"{workflow}"' in read_text(each) for each in sources):
            continue
        try:
            app = load_app(f"waystate.examples.{name}")
        except WaystateError:  # It needs an extra that is not installed.
            continue
        if any(each.name == workflow and compiled(each).digest == digest for each in app.workflows):
            return app
    return None
