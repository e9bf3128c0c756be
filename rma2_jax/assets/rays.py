"""Ray casting against one triangle mesh, with Embree."""

import numpy as np
from embreex import mesh_construction, rtcore_scene

MISS = 1e6


class RayCaster:
    """Holds the mesh's bounding volume hierarchy. Rays are given in the mesh's frame."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, vertices.astype("f4"), faces.astype("i4"))

    def distances(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How far each ray travels, in lengths of its direction; at least `MISS` for a miss."""
        flat, shape = _flatten(origins, directions)
        return self._scene.run(*flat, query="DISTANCE").reshape(shape[:-1])

    def faces(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The number of the face that each ray hits, or -1, as a flat array."""
        return self._scene.run(*_flatten(origins, directions)[0])

    def hits(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances, and the unit normal of each face that was hit."""
        flat, shape = _flatten(origins, directions)
        result = self._scene.run(*flat, output=1)
        missed = result["primID"] < 0
        normals = np.where(missed[:, None], 0.0, result["Ng"])
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-30
        return np.where(missed, MISS, result["tfar"]).reshape(shape[:-1]), normals.reshape(shape)


def _flatten(*arrays: np.ndarray) -> tuple[list[np.ndarray], tuple[int, ...]]:
    full = np.broadcast_arrays(*arrays)
    return [np.array(a, np.float32, order="C").reshape(-1, 3) for a in full], full[0].shape
