"""VRML 97 and 1.0, plain or gzipped: the IndexedFaceSets of a scene, placed by the Transforms around them."""

import re
import zlib
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from faceveil.embedders.mesh import MAX_BYTES
from faceveil.embedders.mesh.formats import polygons
from faceveil.embedders.mesh.surface import Mesh, rotations
from faceveil.embeddings import Array
from faceveil.errors import CaptureError

_MAX_DEPTH = 64
_MAX_WORDS = 100_000  # a run of numbers counts as one
_STRING_OR_COMMENT = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|#[^\r\n]*')
_TOKEN = re.compile(rb"(?:[-+.\d][-+.\w]*+\s*+)++|[{}]|[^\s\[\]{}]+")
_COORDINATES = (b"Coordinate", b"Coordinate3")


@dataclass
class _Node:
    kind: bytes
    name: bytes | None = None
    fields: dict[bytes, bytes] = field(default_factory=dict)  # numbers, as text
    points: Array | None = None
    shapes: list[Mesh] = field(default_factory=list)


def read_vrml(content: bytes) -> Mesh:
    if content.startswith(b"\x1f\x8b"):
        content = _gunzip(content)
    if not content[:1024].lstrip().startswith(b"#VRML"):
        raise ValueError("no VRML header")
    text = _STRING_OR_COMMENT.sub(b" ", content, _MAX_WORDS * 10).replace(b",", b" ")
    tokens = [match[0] for match in islice(_TOKEN.finditer(text), _MAX_WORDS + 1)]
    if len(tokens) > _MAX_WORDS:
        raise CaptureError(f"its scene has more than {_MAX_WORDS:,} words. Export the head alone.", "too_large")
    return _read_scene([b"", b"", b"", *tokens])


def _read_scene(tokens: list[bytes]) -> Mesh:
    stack, named, copied = [_Node(b"")], {}, 0
    for third, second, previous, token in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
        child = None
        if token == b"{":
            if len(stack) > _MAX_DEPTH:
                raise CaptureError(
                    f"its scene is nested more than {_MAX_DEPTH} deep. Export the head alone.", "too_large"
                )
            stack.append(_Node(previous, second if third == b"DEF" else None))
        elif token == b"}":
            child = stack.pop()
            _finish(child, stack)
            named[child.name] = child
        elif previous == b"USE":
            child = named.get(token)
            # Copies of copies could blow a tiny file up without bound.
            copied += sum(len(shape.vertices) + len(shape.triangles) for shape in child.shapes) if child else 0
            polygons.check_size(triangles=copied)
        elif token[0] in b"+-.0123456789":
            stack[-1].fields[previous] = token
        if child is not None:
            stack[-1].shapes += child.shapes
            if child.kind in _COORDINATES:
                stack[-1].points = child.points
    if len(stack) > 1:
        raise CaptureError(polygons.TRUNCATED)
    return polygons.joined(stack[0].shapes)


def _finish(node: _Node, ancestors: list[_Node]) -> None:
    if node.kind in _COORDINATES:
        node.points = polygons.numbers(node.fields.pop(b"point", b"")).reshape(-1, 3)
        polygons.check_size(vertices=len(node.points))
    elif node.kind in (b"IndexedFaceSet", b"PointSet"):
        # In VRML 1.0 the coordinates come before the face set instead of inside it.
        points = [owner.points for owner in (*ancestors, node) if owner.points is not None]
        indices = np.r_[polygons.numbers(node.fields.pop(b"coordIndex", b""), np.int64), -1]
        node.shapes = [Mesh(points[-1], polygons.delimited_polygons(indices, indices < 0))] if points else []
    elif node.kind == b"Transform" and node.shapes:
        mesh = polygons.joined(node.shapes)
        node.shapes = [Mesh(_transform(mesh.vertices, node.fields), mesh.triangles)]


def _transform(points: Array, fields: dict[bytes, bytes]) -> Array:
    def turn(name: bytes) -> Array:
        *axis, angle = polygons.numbers(fields.get(name, b"0 0 1 0"))
        return rotations(np.array(axis) * angle / (np.linalg.norm(axis) or 1))

    centre, shift = (polygons.numbers(fields.get(name, b"0 0 0")) for name in (b"center", b"translation"))
    with np.errstate(all="ignore"):  # cleaning drops whatever overflows
        axes = turn(b"scaleOrientation")
        matrix = turn(b"rotation") @ (axes * polygons.numbers(fields.get(b"scale", b"1 1 1"))) @ axes.T
        return (points - centre) @ matrix.T + centre + shift


def _gunzip(content: bytes) -> bytes:
    stream = zlib.decompressobj(wbits=31)
    text = stream.decompress(content, MAX_BYTES)
    if stream.unconsumed_tail:
        raise CaptureError(f"it unpacks to more than {MAX_BYTES // 10**6} MB. Decimate it.", "too_large")
    if not stream.eof:
        raise CaptureError(polygons.TRUNCATED)
    return text
