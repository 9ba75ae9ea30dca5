"""Finds what a `$ref` points to, inside the one document. Nothing is ever fetched."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urljoin

from grammar_guard.constraints.options import MARK
from grammar_guard.constraints.schema.model import BY_NAME, HOLDS_SCHEMAS
from grammar_guard.constraints.schema.source import child, place, refuse
from grammar_guard.errors import Cause, GuardError

_ROOT_URI = "https://schema.invalid/root"
_HOLDS_DATA = {"enum", "const", "default", "examples", "type", "required"}
_NAMING = {"$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", MARK}
_NAMING |= {"$dynamicRef", "$recursiveRef"}
_Path = tuple[Any, str | int] | None
"""The path to a value's parent, and the step from there. Few values need a pointer."""
_TOOL = re.compile(r"/items(/anyOf/\d+)?/properties/parameters")
"""SGLang wraps a tool's schema here for a required call, and leaves its pointers unchanged."""
_RECURSIVE_ANCHOR = ""
"""Draft 2019-09's `$recursiveAnchor` is a dynamic anchor with no name."""


@dataclass(eq=False)
class Resource:
    """The root, or a subschema with an `$id`."""

    uri: str
    value: Any
    pointer: str
    anchors: dict[str, Location] = field(default_factory=dict)
    dynamic_anchors: dict[str, Location] = field(default_factory=dict)


@dataclass(eq=False)
class Location:
    value: Any
    pointer: str
    resource: Resource


class References:
    def __init__(self, root: Any, pointer: str) -> None:
        declared = root.get("$schema") if isinstance(root, dict) else None
        draft = re.search(r"draft-0(\d)", declared) if isinstance(declared, str) else None
        self.ref_stands_alone = draft is not None
        """Up to draft 7, a `$ref`'s siblings mean nothing."""
        self._id_keywords = ("$id", "id") if not draft or draft[1] < "6" else ("$id",)
        self.root = Resource(_ROOT_URI, root, pointer)
        self._resources = {_ROOT_URI: self.root}
        self._owners: dict[int, Resource] = {}
        self.dynamic_names: set[str] = set()
        """The anchors that some dynamic reference asks for."""
        self._index()

    def owner(self, value: Any, outer: Resource) -> Resource:
        return self._owners.get(id(value), outer)

    def resolve(self, keyword: str, reference: str, source: Location) -> Location:
        address, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        resource = self._resources.get(_join(source.resource.uri, address))
        if resource is None:
            where = place(keyword, source.pointer)
            detail = f"{where} does not resolve: it is remote, and nothing is fetched"
            if address.startswith("/"):
                detail = f"{where} does not resolve: a pointer into the schema starts with #"
            raise GuardError(Cause.INVALID_CONSTRAINT, detail)
        target = self._find(resource, fragment)
        if target is None and not address:
            # Generators put an `id` on subschemas and still point from the document's root.
            target = self._find(self.root, fragment)
        if target is None and not address and (tool := _TOOL.match(source.pointer)):
            target = self._find(self.root, tool[0] + fragment)
        if target is None:
            refuse(keyword, source.pointer, "does not resolve to anything in the schema")
        return target

    def _find(self, resource: Resource, fragment: str) -> Location | None:
        if fragment and not fragment.startswith("/"):
            return resource.anchors.get(fragment)
        value, pointer = resource.value, resource.pointer
        for escaped in fragment.split("/")[1:]:
            step = escaped.replace("~1", "/").replace("~0", "~")
            if isinstance(value, dict) and step in value:
                value = value[step]
            elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", step):
                if int(step) >= len(value):
                    return None
                value = value[int(step)]
            else:
                return None
            pointer, resource = child(pointer, step), self.owner(value, resource)
        return Location(value, pointer, resource)

    def _index(self) -> None:
        # Schemas under unknown keywords come last, so that their ids never hide a real schema's.
        pending: list[tuple[Any, _Path, Resource]] = [(self.root.value, None, self.root)]
        doubtful: list[tuple[Any, _Path, Resource]] = []
        while pending or doubtful:
            value, path, resource = (pending or doubtful).pop()
            if type(value) is list:
                pending += [(v, (path, i), resource) for i, v in enumerate(value)]
            if type(value) is not dict:
                continue
            if not _NAMING.isdisjoint(value):
                resource = self._register(value, self._pointer(path), resource)
            for name, held in value.items():
                if type(held) is str or name in _HOLDS_DATA:
                    continue
                if name in BY_NAME and type(held) is dict:
                    pending += [(v, ((path, name), k), resource) for k, v in held.items()]
                else:
                    queue = pending if name in HOLDS_SCHEMAS else doubtful
                    queue.append((held, (path, name), resource))

    def _pointer(self, path: _Path) -> str:
        return self.root.pointer if path is None else child(self._pointer(path[0]), path[1])

    def _register(self, value: dict[str, Any], pointer: str, resource: Resource) -> Resource:
        anchors = [value.get("$anchor")]
        is_root = value is self.root.value
        if MARK in value and not is_root:
            # A tool's schema is a document of its own, which the request has wrapped in another.
            uri = f"https://{len(self._resources)}.schema.invalid/root"
            resource = self._resources[uri] = self._owners[id(value)] = Resource(
                uri, value, pointer
            )
        for keyword in self._id_keywords:
            name = value.get(keyword)
            if not isinstance(name, str):
                continue
            if self.ref_stands_alone and "$ref" in value and not is_root:
                break
            address, _, fragment = name.partition("#")
            anchors.append(fragment)
            uri = _join(resource.uri, address)
            if is_root:
                resource.uri = uri
            elif uri != resource.uri:
                resource = self._owners[id(value)] = Resource(uri, value, pointer)
            self._resources.setdefault(uri, resource)
            break
        here = Location(value, pointer, resource)
        dynamic = value.get("$dynamicAnchor")
        if value.get("$recursiveAnchor") is True:
            dynamic = _RECURSIVE_ANCHOR
        if isinstance(dynamic, str):
            resource.dynamic_anchors.setdefault(dynamic, here)
        for anchor in (*anchors, dynamic):
            if anchor and isinstance(anchor, str):
                resource.anchors.setdefault(anchor, here)
        for keyword in ("$dynamicRef", "$recursiveRef"):
            if isinstance(value.get(keyword), str):
                self.dynamic_names.add(value[keyword].partition("#")[2])
        return resource


def _join(base: str, address: str) -> str:
    if not address:
        return base
    try:
        return urljoin(base, address)
    except ValueError:
        return address
