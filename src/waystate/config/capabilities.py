"""Resolving `wraps`, `executor: {capability: name}` and the proxy's references into plain entries."""

from waystate.config.findings import Findings, Map, Place, joined, where
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

_APPENDED = ("tags", "examples", "guards")


class Capabilities:
    """A file's capabilities, each with all that it inherits."""

    def __init__(self, declared: Json, findings: Findings) -> None:
        self._declared, self._findings = declared, findings
        self.resolved: dict[str, Map] = {}
        for name in declared:
            self._resolve(name)

    def _resolve(self, first: str) -> None:
        """Resolve a capability after those that it builds on. A stack replaces recursion, as chains may be long."""
        trail = {first: None}
        while trail:
            name = next(reversed(trail))
            spec = self._declared[name]
            needs = (spec.get("wraps"), spec.get("executor", {}).get("capability"))
            need = next((each for each in needs if each in self._declared and each not in self.resolved), None)
            if need is not None and need not in trail:
                trail[need] = None
                continue
            if need is not None:
                cycle = " -> ".join([*list(trail)[list(trail).index(need) :], need])
                self._findings.error(where(spec, "wraps"), f"Capabilities form a cycle: {cycle}. Give one an executor.")
            elif "wraps" not in spec and "executor" not in spec:
                self._findings.error(where(spec), f"Capability {name!r} has no 'executor' or 'wraps'. Add one.")
            parent = self._find(spec["wraps"], where(spec, "wraps")) if "wraps" in spec else {}
            self.resolved[name] = self.applied(_extended(parent, spec))
            del trail[name]

    def _find(self, name: str, place: Place) -> Map:
        if name not in self._declared:
            advice = suggest(name, self._declared) or " Declare it under 'capabilities'."
            self._findings.error(place, f"There is no capability {name!r}.{advice}")
        return self.resolved.get(name, Map(place))

    def applied(self, owner: Json) -> Json:
        """A transition, `onEnter` or tool, with its `executor: {capability: name}` expanded."""
        name = owner.get("executor", {}).get("capability")
        if name is None:
            return owner
        capability = self._find(name, where(owner["executor"], "capability"))
        lent = Map(where(owner))
        for key in ("guards", "reliability", "inputSchema"):
            if key in capability:
                lent.put(key, capability[key], where(capability, key))
        whole = _extended(lent, owner)
        whole.put("executor", capability.get("executor", {}), where(capability, "executor"))
        return whole

    def exposed(self, entry: Json) -> Json:
        """An entry of `proxy.expose` as if it were written inline."""
        if "capability" in entry:
            entry = _extended(self._find(entry["capability"], where(entry, "capability")), entry)
            entry.put("name", entry.get("as", entry["capability"]), where(entry, "as"))
        return self.applied(entry)


def _extended(parent: Json, child: Json) -> Map:
    """`child` merged over `parent`. Tags, examples and guards are appended, and any other key is replaced."""
    merged = Map(where(child))
    for layer in (parent, child):
        for key, value in layer.items():
            merged.put(
                key, joined(merged[key], value) if key in _APPENDED and key in merged else value, where(layer, key)
            )
    return merged
