"""An adapter hooks into its framework's insides, so it is imported only beside a version that it knows."""

import re
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from waystate.values.errors import WaystateError, install_advice


class MissingExtra(WaystateError, ImportError):
    """Also an `ImportError`, for code that tries an import."""


def require(extra: str, package: str, least: tuple[int, int], below: tuple[int, int]) -> None:
    """Raise `MISSING_EXTRA` unless `package` is installed, in a version from `least` up to `below`, and the prices."""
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
