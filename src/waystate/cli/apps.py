"""Finding the workflows that `--app` names, and those of the shipped demos."""

import os
import pkgutil
import re
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from waystate.cli.importing import import_advice, import_file, import_name, is_library
from waystate.definition.builder import Workflow, compiled
from waystate.values.errors import WaystateError
from waystate.values.text import named, read_text

if TYPE_CHECKING:
    from waystate.config import Config

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@dataclass(frozen=True, slots=True)
class App:
    """The loaded `--app`. `config` is set for a YAML file, and `module` for Python."""

    source: str
    workflows: list[Workflow]
    deps: Any = None
    config: "Config | None" = None
    module: ModuleType | None = None


def is_yaml(source: str) -> bool:
    """Whether `source` is a file for the YAML loader, which reads JSON too."""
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
        for folder in getattr(module, "__path__", ()):
            if os.path.isfile(main := os.path.join(folder, "__main__.py")):  # Not imported unasked: it may do the work.
                advice += f" If they are in its __main__.py, give --app {_shortened(main)}."
        raise WaystateError("INVALID_APP", f"{source} has no workflows. {advice}")
    deps = names.get("deps")
    return App(source, list(listed), None if isinstance(deps, ModuleType) else deps, module=module)


def imported(source: str) -> ModuleType:
    """Import a file or a module. If that fails, the error names the line of the user's code."""
    path = Path(os.path.expanduser(source))
    is_file = source.lower().endswith(".py") or not all(part.isidentifier() for part in source.split("."))
    is_file = is_file or os.path.isfile(path / "__init__.py")
    try:
        return import_file(_file_at(path)) if is_file else import_name(source)
    except (Exception, SystemExit) as error:
        place = _place(error)
        if isinstance(error, WaystateError) and place is None:
            raise
        if not is_file and isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            advice = "--app takes FILE.py, MODULE or FILE.yaml."
            raise WaystateError("INVALID_APP", f"There is no module {source!r}. {advice}") from None
        what = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
        if isinstance(error, SystemExit):
            what = 'It exits when it is imported. Put what it runs under `if __name__ == "__main__":`.'
        if isinstance(error, SyntaxError) and re.search("codec can't decode|null bytes", what):
            what += ". The file is binary or in an older encoding. Save it as UTF-8."
        if isinstance(error, ImportError) and is_file:
            what += import_advice(error, path)
        code = error.code if isinstance(error, WaystateError) else "INVALID_APP"
        raise WaystateError(code, f"{source} cannot be loaded.\n{place or source}: {what}") from error


def _file_at(path: Path) -> Path:
    """The path itself if it is a file, or the `__init__.py` of a package's folder."""
    if not os.path.isdir(path):
        return path
    if not os.path.lexists(path / "__init__.py"):
        example = path / ("__main__.py" if os.path.isfile(path / "__main__.py") else "FILE.py")
        advice = f"Name the file that has the workflows, as in --app {example}."
        raise WaystateError("UNREADABLE_FILE", f"{named(path)} is a folder with no __init__.py. {advice}")
    return path / "__init__.py"


def _place(error: BaseException) -> str | None:
    """The innermost line of the user's own code."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    for file, number in reversed(places):
        if not is_library(file):
            return f"{_shortened(file)}:{number}"
    return None


def _shortened(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)


def demos() -> list[str]:
    """The names of the shipped demos."""
    return [each.name for each in pkgutil.iter_modules([str(EXAMPLES)]) if each.ispkg]


def demo_with(workflow: str, digest: str) -> App | None:
    """The shipped demo that has a workflow of this name and digest. Only demos that mention the name are imported."""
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
