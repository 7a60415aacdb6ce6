"""A typed working copy of a stored value, kept between steps.

Each container has a shallow copy, its shadow. After a step the two are compared, the differences are encoded as a
patch, and the step's changes are undone. The working copy then applies what was committed, decoded from its JSON. So
the next step sees what it would see after a restart, and no object that a step made or shares outlives the step.
"""

from itertools import compress, islice
from operator import is_, is_not
from typing import Any, TypeAlias

from waystate.definition.codec import ANY, OBJECT, Codec, warn_of_subclass
from waystate.definition.derived import validated
from waystate.engine.draft.shadows import Branch, Leaf, Shadow, shadow_of
from waystate.values.patch import Op, Patch, align, alike, diff, displaced, patched, splice
from waystate.values.strict import SCALARS, Json, dumps, invalid, plain_key

Place: TypeAlias = tuple[Any, ...]


class Draft:
    """The working copy. Call `settle` after `changes` or `absorb`, before `value` is used again."""

    __slots__ = (
        *("_changed", "_judges", "_patch", "_stale", "_tidied", "_top", "_unfinished", "_unwatched"),
        *("base", "codec", "mark", "previewed"),
    )

    def __init__(self, codec: Codec, stored: Json, mark: Any = None) -> None:
        self.codec, self.mark = codec, mark
        # The JSON that it shows, but for what is previewed.
        self.base = stored
        self.previewed: Patch | None = None
        # How many values validators have changed on their way into the patch.
        self._tidied = 0
        # How many models around the part that is being compared have validators of their own.
        self._judges = 0
        # The fields of such models that were decoded by themselves, each with the branches above it.
        self._unfinished: list[tuple[list[Branch], Any]] = []
        value = codec.decode(stored)
        self._top = Branch([None], ANY, [None])
        self._top.value[0] = self._top.shadow[0] = value
        self._top.parts[0] = shadow_of(value, codec, stored)
        self._patch: Patch = []
        self._changed: list[Branch] = []
        self._stale: dict[Leaf, list[Branch]] = {}
        self._unwatched: dict[Branch, None] = {}

    @property
    def value(self) -> Any:
        """What a step sees and changes."""
        return self._top.value[0]

    @value.setter
    def value(self, value: Any) -> None:
        self._top.value[0] = value

    def changes(self) -> Patch:
        """What was done to `value`, which is then undone. After an error the draft is of no more use."""
        top, patch = self._top, self._patch
        self._compare(top.parts[0], top.shadow[0], top.value[0], self.codec, (), [top])
        top.value[0] = top.shadow[0]
        # Only now, since an object that was moved is encoded at its new place with what was done to it.
        for node in self._changed:
            box = node.box()
            if node.is_list:
                box[:] = node.shadow
            else:
                box.clear()
                box.update(node.shadow)
        self._changed.clear()
        self._patch = []
        return patch

    def _compare(self, node: Shadow, old: Any, new: Any, codec: Codec, path: Place, above: list[Branch]) -> None:
        if type(node) is Branch and type(new) is type(old):
            start, tidied = len(self._patch), self._tidied
            self._judges += codec.validates
            self._branch(node, old, new, path, above)
            self._judges -= codec.validates
            if codec.validates and len(self._patch) > start:
                patch = self._patch[start:]
                if self._tidied > tidied or not self._is_settled(node, old, new, path, above, patch):
                    self._tidied += 1
                    self._patch[start:] = validated(codec, patched(self.base, self.previewed or ()), path, patch)
        elif type(node) is Leaf:
            clean = node.watch.clean()
            if not clean:
                self._stale[node] = above.copy()
            if not clean or new is not old:
                stored = self._encode(codec, new, path)
                self._patch += diff(node.stored, _in_order(node.stored, stored) if codec.is_set else stored, path)
        elif new is not old and not (type(new) is type(old) and type(new) in SCALARS and new == old):
            stored = (
                new if type(new) is int and (codec.untyped or codec.exact is int) else self._encode(codec, new, path)
            )
            if node is not None:
                self._forget(node, above)
            elif type(old) not in SCALARS and stored == codec.dump(old, path):
                return
            self._patch.append(["set", list(path), stored])

    def _branch(self, node: Branch, old: Any, new: Any, path: Place, above: list[Branch]) -> None:
        above.append(node)
        changed = self._list(node, new, path, above) if node.is_list else self._dict(node, new, path, above)
        above.pop()
        if changed or new is not old:
            self._undo(node, above)

    def _is_settled(self, node: Branch, old: Any, new: Any, path: Place, above: list[Branch], patch: Patch) -> bool:
        """Whether a model's validators take it as `patch` leaves it. They may change its parts in place."""
        settled, outer, self._patch = node.codec.is_settled(new), self._patch, []
        self._branch(node, old, new, path, above)
        again, self._patch = self._patch, outer
        return settled and again == patch

    def _encode(self, codec: Codec, value: Any, path: Place) -> Json:
        stored = codec.encode(value, path)
        if self._judges and codec.validators and stored != codec.storage.dump(value):
            self._tidied += 1
        return stored

    def _undo(self, node: Branch, above: list[Branch]) -> None:
        self._changed.append(node)
        if node.boxes is not None and node.boxes[0] is not node.box():
            self._touch([*above, node])

    def _forget(self, node: Shadow, above: list[Branch]) -> None:
        """Undo whatever was done to a part that was taken out, since its removal may never be committed."""
        if type(node) is Leaf:
            self._stale[node] = above.copy()
        elif type(node) is Branch:
            self._undo(node, above)
            node.open()
            for part in node.parts if node.is_list else node.parts.values():
                self._forget(part, [*above, node])

    def _list(self, node: Branch, new: list[Any], path: Place, above: list[Branch]) -> bool:
        old, parts, codec = node.shadow, node.parts, node.codec.part(0)
        length = len(old)
        if len(new) >= length and (_starts_equal(old, new) if node.texts else all(map(is_, old, new))):
            if node.inner and not (node.watch is not None and node.watch.clean()):
                node.open()
                for index, part in enumerate(parts):
                    if part is not None:
                        self._compare(part, old[index], old[index], codec, (*path, index), above)
            if len(new) == length:
                return False
            if len(new) > length + 1:
                codec.check_together(new[length:], path)
            added = [self._encode(codec, new[index], (*path, index)) for index in range(length, len(new))]
            self._patch.append(["append", list(path), added])
            return True
        node.open()
        pairs, edits = align(old, new)
        clean = node.watch is not None and node.watch.clean()
        for was, now in pairs:
            if parts[was] is not None and new[now] is not old[was] and not alike(old[was], new[now]):
                # It may be another item, moved or copied here, so a parallel change at this index must not merge.
                self._forget(parts[was], above)
                self._patch.append(["set", [*path, was], self._encode(codec, new[now], (*path, now))])
            elif new[now] is not old[was] or not (clean or parts[was] is None):
                self._compare(parts[was], old[was], new[now], codec, (*path, was), above)
        for start, count, fresh in edits:
            for part in parts[start : start + count]:
                self._forget(part, above)
            codec.check_together(new[fresh], path)
            added = [self._encode(codec, new[index], (*path, index)) for index in range(fresh.start, fresh.stop)]
            self._patch.append(splice(path, length, start, count, added))
        return True

    def _dict(self, node: Branch, value: Any, path: Place, above: list[Branch]) -> bool:
        old, parts, codec = node.shadow, node.parts, node.codec
        new = value if type(value) is dict else vars(value)
        same_keys = len(new) >= len(old) and all(map(is_, old, new))
        if same_keys:
            replaced = dict.fromkeys(compress(old, map(is_not, old.values(), new.values())))
            gone: Any = ()
            added = list(islice(new, len(old), None)) if len(new) > len(old) else ()
        else:
            gone = displaced(old, new) if new is value else [key for key in old if key not in new]
            replaced = {key: None for key in old if key not in gone and new[key] is not old[key]}
            added = [key for key in new if key not in old or key in gone]
        for key in gone:
            if new is not value:
                raise invalid((*path, key), "a field cannot be deleted. Set it to None.")
            self._forget(parts.get(key), above)
            self._patch.append(["del", [*path, key]])
        for key in replaced:
            self._compare(parts.get(key), old[key], new[key], codec.part(key), (*path, key), above)
        if parts and not (node.watch is not None and node.watch.clean()):
            for key, part in parts.items():
                if key not in replaced and key not in gone:
                    self._compare(part, old[key], old[key], part.codec, (*path, key), above)
        if new is value:  # What else a model has gained is a cache, such as a cached property's.
            for key in added:
                place = (*path, plain_key(key, path, warn_of_subclass))
                self._patch.append(["set", list(place), self._encode(codec.part(key), new[key], place)])
        return bool(replaced or added or not same_keys)

    def absorb(self, patch: Patch) -> None:
        """Take in a committed patch."""
        for op in patch:
            if op[0] == "set" and self._set_scalar(op[1], op[2]):
                continue
            kind, route = op[0], (0, *op[1])
            node, above = self._top, []
            for depth, key in enumerate(route[:-1] if kind in ("set", "del") else route):
                above.append(node)
                node.open()
                node = node.parts[key]
                if type(node) is Leaf:
                    node.stored = patched(node.stored, [[kind, op[1][depth:], *op[2:]]])
                    self._stale.setdefault(node, above)
                    break
            else:
                if kind != "append":
                    node.open()
                self._touch(above)
                self._edit(node, op, route[-1])
                if node.codec.validates and kind == "set":
                    self._unfinished.append(([*above, node], route[-1]))

    def _set_scalar(self, path: list[Any], value: Json) -> bool:
        """The commonest change, to a number or a text at the top of an untyped context, needs no decoding."""
        root = self._top.parts[0]
        if len(path) != 1 or type(value) not in SCALARS or self.codec is not OBJECT or type(root) is not Branch:
            return False
        if path[0] in root.parts:
            return False
        root.value[path[0]] = root.shadow[path[0]] = value
        return True

    def _touch(self, nodes: list[Branch]) -> None:
        for node in nodes:
            node.boxes = None
            if node.watch is not None:
                node.watch = self._unwatched[node] = None

    def _edit(self, node: Branch, op: Op, key: Any) -> None:
        kind, box, parts = op[0], node.box(), node.parts
        gone: list[Shadow]
        fresh: list[Shadow] = []
        if kind == "del":
            del box[key], node.shadow[key]
            gone = [parts.pop(key, None)]
        elif kind == "set":
            codec = self.codec if node is self._top else node.codec.part(key)
            box[key] = node.shadow[key] = value = codec.decode(op[2], op[1])
            part = shadow_of(value, codec, op[2])
            if node.is_list:
                gone, parts[key] = [parts[key]], part
                node.texts = node.texts and (type(value) is str or codec.exact is not None)
            else:
                gone = [parts.pop(key, None)]
                if part is not None:
                    parts[key] = part
            fresh = [part]
        else:
            codec = node.codec.part(0)
            span = slice(len(box), None) if kind == "append" else slice(op[2], op[2] + op[3])
            box[span] = node.shadow[span] = values = [codec.decode(stored, op[1]) for stored in op[-1]]
            fresh = [shadow_of(value, codec, stored) for value, stored in zip(values, op[-1], strict=True)]
            gone, parts[span] = parts[span], fresh
            node.texts = node.texts and (codec.exact is not None or all(type(value) is str for value in values))
        if any(gone):
            node.inner -= sum(part is not None for part in gone)
            self._touch([node])
        for part in fresh:
            if part is not None:
                node.inner += 1
                node.boxes = self._unwatched[node] = None
                if node.watch is not None:
                    node.watch.extend(part.flat())

    def settle(self) -> None:
        """Decode the leaves that changed, once however many operations reached them, and watch afresh."""
        if self._stale:
            for leaf, above in self._stale.items():
                node = above[-1]
                for key, part in enumerate(node.parts) if node.is_list else node.parts.items():
                    if part is leaf:
                        leaf.hold(leaf.codec.decode(leaf.stored))
                        node.box()[key] = node.shadow[key] = leaf.value
                        self._touch(above)
                        if node.codec.validates:
                            self._unfinished.append((above, key))
            self._stale.clear()
        while self._unfinished:
            self._finish_field(*self._unfinished.pop())
        if self._unwatched:
            for node in self._unwatched:
                node.rewatch()
            self._unwatched.clear()

    def _finish_field(self, above: list[Branch], name: str) -> None:
        node = above[-1]
        value = node.codec.finished_field(node.value, name)
        if value is not node.shadow[name]:
            node.box()[name] = node.shadow[name] = value
            codec = node.codec.part(name)
            node.parts.pop(name, None)
            if part := shadow_of(value, codec, codec.dump(value)):
                node.parts[name] = part
            node.inner = len(node.parts)
            self._touch(above)


def _in_order(old: Json, new: Json) -> Json:
    """A set's members in their stored order, and then the new ones. So adding to a set is an append."""
    if type(old) is not list or type(new) is not list:
        return new
    places = {dumps(member): place for place, member in enumerate(old)}
    return sorted(new, key=lambda member: places.get(dumps(member), len(old)))


def _starts_equal(old: list[Any], new: list[Any]) -> bool:
    length = len(old)
    old += new[length:]
    try:
        return old == new
    except Exception:  # An array, say, whose comparison has no truth value. It is refused later, by path.
        return False
    finally:
        del old[length:]
