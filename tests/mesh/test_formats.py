import gzip
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import faceveil as fv
from faceveil.embedders.mesh.formats import read_scan
from faceveil.embedders.mesh.formats.ply import write_ply
from faceveil.embedders.mesh.surface import Mesh

BALL = trimesh.creation.icosphere(1)
SQUARE = [[[0, 0, 0], [1, 0, 0], [1, 1, 0]], [[0, 0, 0], [1, 1, 0], [0, 1, 0]]]
POINTS = "0 0 0, 1 0 0, 1 1 0, 0 1 0"
FACE_SET = f"Shape {{ geometry IndexedFaceSet {{ coord Coordinate {{ point [ {POINTS} ] }} coordIndex [0 1 2 3] }} }}"


def vrml(mesh):
    """In the block order of BU-3DFE's files."""
    points = ",\n".join(" ".join(map(str, vertex)) for vertex in mesh.vertices)
    faces = "\n".join(f"{a}, {b}, {c}, -1," for a, b, c in mesh.faces)
    return (
        "#VRML V2.0 utf8\nDEF _3dMD Transform { children [ Shape {\nappearance Appearance { texture ImageTexture {\n"
        f'url "a # {{ .bmp" }} }}\ngeometry IndexedFaceSet {{ ccw TRUE solid FALSE coord Coordinate {{ point [\n'
        f"{points}\n] }}\ncoordIndex [\n{faces}\n] texCoord TextureCoordinate {{ point [ 0 0, 1 1 ] }}"
        "\ntexCoordIndex [0 1 1 -1] } } ] }\n"
    ).encode()


FILES = {
    "a.obj": BALL.export(file_type="obj", include_normals=True).encode(),
    "binary.ply": BALL.export(file_type="ply"),
    "text.ply": BALL.export(file_type="ply", encoding="ascii"),
    "ours.PLY": write_ply(Mesh(BALL.vertices, BALL.faces)),
    "binary.stl": BALL.export(file_type="stl"),
    "solid.stl": b"solid" + BALL.export(file_type="stl")[5:],
    "text.stl": BALL.export(file_type="stl_ascii").encode(),
    "a.off": BALL.export(file_type="off").encode(),
    "a.glb": BALL.export(file_type="glb"),
    "a.wrl": vrml(BALL),
    "zipped.wrl": gzip.compress(vrml(BALL), mtime=0),
}


def corners(content, name):
    mesh = read_scan(content.encode() if isinstance(content, str) else content, name)
    return mesh.vertices[mesh.triangles]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_triangles(name):
    np.testing.assert_allclose(corners(FILES[name], name), BALL.triangles, atol=1e-6)


@pytest.mark.parametrize("name", ["a.obj", "text.ply", "text.stl", "a.off", "a.wrl"])
def test_windows_line_ends_and_a_byte_order_mark_change_nothing(name):
    content = b"\xef\xbb\xbf" + FILES[name].replace(b"\n", b"\r\n")
    np.testing.assert_array_equal(corners(content, name), corners(FILES[name], name))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0.31, 0.7, 0.93])
def test_a_truncated_file_is_refused(name, share):
    with pytest.raises(fv.CaptureError, match=f"{name}.*truncated"):
        read_scan(FILES[name][: int(len(FILES[name]) * share)].rstrip(b"0123456789/\n "), name)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=20)
@given(
    place=st.floats(0, 1), removed=st.integers(0, 9), junk=st.binary(max_size=6) | st.sampled_from([b"-", b"9" * 30])
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(name, place, removed, junk):
    cut = int(place**3 * len(FILES[name]))
    try:
        mesh = read_scan(FILES[name][:cut] + junk + FILES[name][cut + removed :], name)
    except fv.CaptureError as error:
        assert name in str(error)
    else:
        assert mesh.vertices[mesh.triangles].shape[1:] == (3, 3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", "v 0 0 0 1 0 0\nv 1 0 0\n  v\t1 1 0 # c\nv 0 1 0\nvt 0 0\ng é\nf 1/1 2/1 \\\n3/1 4/1"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 1 1 0\nf -3 -2 -1\nv 0 1 0\nf -4//1 -2//1 -1//1\n"),
        ("a.off", "COFF # c\n4 1 0\n\n0 0 0 9 9 9 9\n1 0 0 9 9 9 9\n1 1 0 9 9 9 9\n0 1 0 9 9 9 9\n4 0 1 2 3 .5 .5 1"),
        ("a.wrl", f"#VRML V2.0 utf8\n# }}\n{FACE_SET}"),
        (
            "a.wrl",
            f"#VRML V1.0 ascii\nSeparator {{ Coordinate3 {{ point [{POINTS}] }} "
            "IndexedFaceSet { coordIndex [0,1,2,-1,0,2,3,-1] } }",
        ),
    ],
)
def test_polygons_colours_comments_and_relative_indices_are_understood(name, content):
    np.testing.assert_array_equal(corners(content, name), SQUARE)


def test_a_big_endian_ply_may_mix_triangles_and_quads_with_other_lists():
    header = (
        b"ply\nformat binary_big_endian 1.0\nelement vertex 4\nproperty uchar red\nproperty double x\n"
        b"property double y\nproperty double z\nelement face 2\nproperty list uchar uint vertex_index\n"
        b"property list uchar float texcoord\nend_header\n"
    )
    vertices = b"".join(struct.pack(">B3d", 7, *point) for point in [*SQUARE[0], SQUARE[1][2]])
    faces = struct.pack(">B3IB", 3, 0, 1, 2, 0) + struct.pack(">B4IB2f", 4, 0, 1, 2, 3, 2, 0.5, 0.5)
    np.testing.assert_array_equal(corners(header + vertices + faces, "a.ply"), [SQUARE[0], *SQUARE])


def test_scene_transforms_place_each_part():
    content = f"#VRML V2.0 utf8\nTransform {{ children [DEF a {FACE_SET}] }} Transform {{ scale 2 2 2 "
    content += "rotation 0 0 1 1.5707963268 translation 0 0 5 children USE a }"
    moved = np.array(SQUARE)[..., [1, 0, 2]] * [-2, 2, 2] + [0, 0, 5]
    np.testing.assert_allclose(corners(content, "a.wrl"), [*SQUARE, *moved], atol=1e-8)

    scene = trimesh.Scene()
    scene.add_geometry(BALL, transform=np.diag([3.0, 3, 3, 1]))
    np.testing.assert_allclose(corners(scene.export(file_type="glb"), "a.glb"), 3 * BALL.triangles, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.ply", trimesh.PointCloud(BALL.vertices).export(file_type="ply"), "point cloud"),
        ("a.glb", trimesh.PointCloud(BALL.vertices).export(file_type="glb"), "point cloud"),
        ("a.obj", b"v 0 0 0\nv 1 1 1\n", "point cloud"),
        ("a.pcd", b"# .PCD v0.7", "point cloud"),
        ("a.obj", b"", "empty"),
        ("a.obj", b"<html>Not found</html>", "no mesh"),
        ("a.fbx", b"x", "not an OBJ"),
        ("a.obj", b"v 0 0 0\nf 1 2 3\n", "vertices that it lacks"),
        ("a.off", b"OFF\n6000000 1 0\n", "more than 5,000,000 vertices"),
        ("a.ply", FILES["ours.PLY"].replace(b"face 80", b"face 99999999999"), "10,000,000 triangles"),
        ("a.wrl", b"#VRML V2.0 utf8\n" + b"Group { children [" * 100, "nested more than 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_a_usable_mesh_is_refused_with_the_reason(name, content, reason):
    with pytest.raises(fv.CaptureError, match=reason):
        read_scan(content, name)


@pytest.mark.parametrize("name", ["a.vtk", "a.FBX", "a.gltf"])
def test_a_scan_in_another_format_is_not_taken_for_a_table_or_passed_over(tmp_path, name):
    (tmp_path / name).write_bytes(b"# vtk DataFile Version 3.0\n")
    with pytest.raises(fv.CaptureError, match="Export the scan as one of these"):
        fv.embed(tmp_path / name)
    failures = []
    with pytest.raises(fv.CaptureError):
        fv.embed(tmp_path, on_failure=failures.append)
    assert [failure.path.name for failure in failures] == [name]


def test_copies_of_copies_cannot_blow_up_a_small_file(monkeypatch):
    monkeypatch.setattr("faceveil.embedders.mesh.formats.polygons.MAX_TRIANGLES", 10_000)
    doublings = " ".join(f"DEF n{level + 1} Group {{ children [USE n{level} USE n{level}] }}" for level in range(60))
    with pytest.raises(fv.CaptureError, match="triangles") as refusal:
        read_scan(f"#VRML V2.0 utf8\nDEF n0 {FACE_SET} {doublings}".encode(), "a.wrl")
    assert refusal.value.code == "too_large"


def test_a_list_of_numbers_is_not_cut_short_at_junk():
    content = f"#VRML V2.0 utf8\n{FACE_SET}".replace("[0 1 2 3]", "[0 1 2 -1 0 2-- 3 -1]")
    with pytest.raises(fv.CaptureError, match="damaged"):
        read_scan(content.encode(), "a.wrl")
