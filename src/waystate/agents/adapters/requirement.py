"""Checks that a supported version of a framework is installed, since each adapter uses its framework's internals."""

import re
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from waystate.values.errors import WaystateError, install_advice


class MissingExtra(WaystateError, ImportError):
    """An adapter's dependency is missing or unsupported. It is also an `ImportError`, for optional imports."""


def require(extra: str, package: str, least: tuple[int, int], below: tuple[int, int]) -> None:
    """Raise `MISSING_EXTRA` unless `package` (at least `least`, and below `below`) and genai-prices are installed."""
    wanted = f"{package}>={least[0]}.{least[1]},<{below[0]}.{below[1]}"
    advice = install_advice(extra)
    try:
        found = version(package)
    except PackageNotFoundError:
        raise MissingExtra("MISSING_EXTRA", f"This adapter needs {wanted}. {advice}") from None
    major, minor, *_ = map(int, [*re.findall(r"\d+", found), "0", "0"])
    if not least <= (major, minor) < below:
        raise MissingExtra(
            "MISSING_EXTRA", f"This adapter does not support {package} {found}. It needs {wanted}. {advice}"
        )
    if find_spec("genai_prices") is None:  # Whoever brings an agent has its framework, but maybe not the extra.
        raise MissingExtra("MISSING_EXTRA", f"This adapter needs genai-prices. {advice}")
