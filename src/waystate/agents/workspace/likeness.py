"""Detects renamed files, by comparing the contents of files that disappeared with those that appeared."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from posixpath import basename

# The share of their text that two versions have in common.
_ALIKE = 0.9
_MOST_COMPARED = 2_500


def renames(gone: Mapping[str, str], come: Mapping[str, str], others: Iterable[str] = ()) -> dict[str, str]:
    """`{old: new}` where there is no doubt. A wrong guess would give one file's memory to another.

    Lines that the `others` have too, such as a site's menu, do not make two files alike.
    """
    found = _by_key(gone, come, lambda name, text: (basename(name), text))
    found |= _by_key(*_left(gone, come, found), lambda name, text: text if text.strip() else name)
    gone, come = _left(gone, come, found)
    if not 0 < len(gone) * len(come) <= _MOST_COMPARED:
        return found
    common = {line for text in others for line in text.splitlines()}
    lines = {
        name: Counter(line for line in text.splitlines() if line not in common)
        for name, text in {**gone, **come}.items()
    }
    pairs = [(old, new) for old in gone for new in come if _are_alike(lines[old], lines[new])]
    matches = Counter(name for pair in pairs for name in pair)
    return found | {old: new for old, new in pairs if matches[old] == matches[new] == 1}


def _by_key(gone: Mapping[str, str], come: Mapping[str, str], key: Callable[[str, str], Hashable]) -> dict[str, str]:
    sides: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((gone, come)):
        for name, text in files.items():
            sides[key(name, text)][side].append(name)
    return {old[0]: new[0] for old, new in sides.values() if len(old) == len(new) == 1}


def _left(
    gone: Mapping[str, str], come: Mapping[str, str], found: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    taken = {*found, *found.values()}
    old, new = ({name: text for name, text in files.items() if name not in taken} for files in (gone, come))
    return old, new


def _are_alike(one: Counter[str], other: Counter[str]) -> bool:
    def size(lines: Counter[str]) -> int:
        return sum(len(line.strip()) * count for line, count in lines.items())

    return size(one & other) >= _ALIKE * max(size(one), size(other), 1)
