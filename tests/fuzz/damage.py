"""Reads a fuzzer's bytes as edits to a JSON value, so that an input gets past the syntax and tries what lies behind."""

from copy import deepcopy

ODD = [None, True, False, 0, -1, 1, 2, 1.0, 0.5, 1e308, 10**30, 10**400, "", " ", "\0", "é", "$", "$.", [], {}]


def places(value):
    """Each (container, key) inside a value."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(original, data):
    """A copy with an edit for each line of `data`: what to do, where, with what, and then any text."""
    value, stock = deepcopy(original), list(places(original))
    for line in data.split(b"\n")[:8]:
        if len(line) < 5 or not (spots := list(places(value))):
            continue
        holder, key = spots[int.from_bytes(line[1:3]) % len(spots)]
        number, text = int.from_bytes(line[3:5]), line[5:].decode(errors="replace")
        source, name = stock[number % len(stock)]
        borrowed, odd = deepcopy(source[name]), deepcopy(ODD[number % len(ODD)])
        new = [odd, text, borrowed, [holder[key]], {text or str(name): holder[key]}][line[0] // 4 % 5]
        match line[0] % 4, holder:
            case 0, _:
                del holder[key]
            case 1, list():
                holder.insert(key, deepcopy(new))
            case 1, dict():
                holder[text or str(name)] = deepcopy(new)
            case _:
                holder[key] = new
    return value
