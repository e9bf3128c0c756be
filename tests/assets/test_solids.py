"""Mass properties of drawn solids, against values worked out by hand."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from rma2_jax.assets.meshes.decompose import given_pieces
from rma2_jax.assets.meshes.shells import find_shells
from rma2_jax.assets.meshes.solids import Solid


def box(*size, at=(0, 0, 0)):
    return trimesh.creation.box(np.resize(size, 3)).apply_translation(at)


def with_faces(mesh, faces):
    return trimesh.Trimesh(mesh.vertices, faces, process=False)


def flipped(mesh):
    return with_faces(mesh, mesh.faces[:, ::-1])


def joined(*meshes):
    return trimesh.util.concatenate(meshes)


def interleaved(mesh):
    return with_faces(mesh, np.stack([mesh.faces, mesh.faces[:, ::-1]], 1).reshape(-1, 3))


def scrambled(mesh):
    """Every third face is turned over."""
    turned = np.arange(len(mesh.faces))[:, None] % 3 == 0
    return with_faces(mesh, np.where(turned, mesh.faces[:, ::-1], mesh.faces))


def cracked(mesh):
    """Each side is a patch of its own, a little too small to meet its neighbours."""
    sides = mesh.submesh(mesh.facets, repair=False)
    return joined(*(s.apply_translation(0.001 * s.face_normals[0]) for s in sides))


def cup(radius=3.5, height=9.0, wall=0.15):
    inner = radius - wall
    profile = [[0, 0], [radius, 0], [radius, height], [inner, height], [inner, wall], [0, wall]]
    return trimesh.creation.revolve(profile, sections=24)


POLYGON = 12 * np.sin(np.pi / 12)  # the area of the cup's section, at radius 1
CUP = POLYGON * (3.5**2 * 9 - 3.35**2 * 8.85)
BAR, TIN = box(8, 3, 2), joined(box(7), flipped(box(6)))
BOTTOMLESS = with_faces(BAR, BAR.faces[BAR.face_normals[:, 2] > -0.5])
SOLIDS = {
    "thin walls": ([cup()], CUP),
    "thin walls, double-sided": ([interleaved(cup())], CUP),
    "thin walls, in no orientation": ([scrambled(cup())], CUP),
    "cavity": ([TIN], 127),
    "cavity, inside out": ([flipped(TIN)], 127),
    "cavity, double-sided": ([joined(TIN, flipped(TIN))], 127),
    "cavity, double-sided face by face": ([interleaved(TIN)], 127),
    "rattle": ([joined(TIN, box(2))], 135),
    "cavity that a core fills": ([TIN, box(6)], 343),
    "cavity that a rod crosses": ([TIN, box(9, 1, 1)], 135),
    "part within a part": ([box(7), box(6)], 343),
    "cross": ([BAR, box(3, 8, 2)], 78),
    "cross with a mirrored arm": ([joined(BAR, flipped(box(3, 8, 2)))], 78),
    "parts that share corners": ([joined(box(4, 2, 2), box(2, 4, 2, at=(1, 1, 0)))], 24),
    "parts that share a wall": ([joined(box(2), box(2, at=(2, 0, 0)))], 16),
    "drawn twice": ([joined(BAR, BAR)], 48),
    "double-sided, and cut otherwise": ([joined(BAR, flipped(BAR.subdivide()))], 48),
    "double-sided beside a part": ([joined(BAR, flipped(BAR), box(1, at=(0, 2, 0)))], 49),
    "no underside": ([BOTTOMLESS], 48),
    "no underside, double-sided": ([joined(BOTTOMLESS, flipped(BOTTOMLESS))], 48),
    "cracked": ([cracked(BAR)], 48),
    "a file for each side": (BAR.submesh(BAR.facets, repair=False), 48),
}


@pytest.mark.parametrize("name", SOLIDS)
def test_the_volume_is_that_of_the_solid_however_it_lies(name):
    meshes, volume = SOLIDS[name]
    rng = np.random.default_rng(0)
    for turn in (Rotation.identity(), *Rotation.random(2, rng=rng)):
        frame = np.eye(4)
        frame[:3, :3], frame[:3, 3] = 0.01 * turn.as_matrix(), rng.normal(size=3)
        solid = Solid(find_shells([mesh.copy().apply_transform(frame) for mesh in meshes]))
        assert 1e6 * solid.mass_properties().volume == pytest.approx(volume, rel=0.01)


def test_centre_and_inertia_of_a_hollow_box_and_of_an_overlap():
    hollow = Solid(find_shells([joined(box(4), flipped(box(2, at=(0.5, 0, 0))))])).mass_properties()
    x = -8 * 0.5 / 56
    own = (64 * 4**2 - 8 * 2**2) / 6
    across = own - 8 * 0.5**2 - 56 * x**2
    np.testing.assert_allclose(hollow.centre, [x, 0, 0], atol=1e-9)
    np.testing.assert_allclose(hollow.inertia, np.diag([own, across, across]), atol=1e-8)

    # Two cubes that overlap by half are a box of 3 × 2 × 2.
    long = Solid(find_shells([box(2), box(2, at=(1, 0, 0))])).mass_properties()
    np.testing.assert_allclose(long.centre, [0.5, 0, 0], atol=1e-3)
    np.testing.assert_allclose(long.inertia, np.diag([8, 13, 13]), atol=0.02)


def test_a_cube_has_its_own_axes_exactly():
    _, centre, inertia = Solid(find_shells([box(0.04)])).mass_properties()
    assert not centre.any() and (inertia == inertia[0, 0] * np.eye(3)).all()


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("cavity", 1),
        ("cross", 2),
        ("parts that share a wall", 2),
        ("cracked", 1),
        ("thin walls", 0),
    ],
)
def test_convex_parts_are_kept_and_a_cup_is_not_taken_for_its_hull(name, count):
    assert len(given_pieces(Solid(find_shells(SOLIDS[name][0])))) == count
