"""Shades an episode's states from a fixed camera, with shadows and a see-through goal."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from rma2_jax.assets.rays import RayCaster
from rma2_jax.scene.episode import Episode, RawState
from rma2_jax.tasks import controller
from rma2_jax.tasks.base import Task
from rma2_jax.viewing import parts
from rma2_jax.viewing.parts import Part

Size = tuple[int, int]
_OVERSAMPLING = 2
_OTHER_PIXELS = np.array([[0, 1, 1], [1, 0, 1]])[..., None]  # of a square, as rows and columns
_VISIBLE_BITS = np.uint32(0xFFE0E0E0)  # Colours that agree in these need no smooth edge.
_IN_SHADOW = 1 << 24  # It is the word of no opaque colour.
_HALF_HEIGHT = 0.3  # of the picture, at a distance of 1
# The directions from the camera's aim to the camera, and to the light.
_BEHIND, _LIGHT = (np.divide(v, np.linalg.norm(v)) for v in ([0.7, -0.55, 0.45], [0.3, 0.2, 0.93]))
_TABLE, _LINES = np.array([214, 208, 196]), np.array([190, 184, 172])
_GRID, _SHADOW, _GHOST = 0.1, 0.72, 0.45
_CHUNK = 32  # Kinematics are compiled for so many states at a time.


class _Camera:
    """It looks down on the table, from where all of `points` [N, 3] are in view."""

    def __init__(self, points: np.ndarray, size: Size) -> None:
        right = np.cross([0, 0, 1], _BEHIND) / np.hypot(*_BEHIND[:2])
        self._axes = np.array([right, np.cross(right, _BEHIND), -_BEHIND])  # right, down, ahead
        self.size, self._focal = np.array(size), size[1] / 2 / _HALF_HEIGHT
        local = points @ self._axes.T
        middle = (local.min(0) + local.max(0)) / 2
        local -= middle
        needed = (abs(local[:, :2]) + 0.07) * self._focal / (self.size / 2) - local[:, 2:]
        self.position = middle @ self._axes + max(needed.max(), 0.75) * _BEHIND
        x, y = np.meshgrid(*((np.arange(n) + 0.5 - n / 2) / self._focal for n in size))
        self.rays = (np.stack([x, y, np.ones_like(x)], -1) @ self._axes).astype(np.float32)

    def table(self) -> np.ndarray:
        """The picture [rows, columns, 4] with nothing on it. Lines are 10 cm apart."""
        depth = self.position[2] / np.maximum(-self.rays[..., 2:], 1e-3)
        places = (self.position + depth * self.rays)[..., :2]
        off_line = abs((places / _GRID + 0.5) % 1 - 0.5).min(-1, keepdims=True) * _GRID
        line = (off_line < 0.0012) * np.clip(3 - depth, 0, 1)
        return _opaque(_TABLE + line * (_LINES - _TABLE))

    def see(self, shown: Sequence[np.ndarray], looks: np.ndarray) -> np.ndarray:
        """What each pixel shows: the entry of `looks` for its triangle, or 0 for none.

        One ray is cast in each square of four pixels, and the others only along visible edges.
        """
        coarse, half = self.rays[::2, ::2], self.size // 2
        near = np.zeros(coarse.shape[:2], bool)
        for triangles in shown:  # Nor are any cast far from a group of triangles.
            local = self._axes @ (triangles.reshape(-1, 3) - self.position).T
            pixels = (local[:2] / np.maximum(local[2], 1e-3) * self._focal + half[:, None]) / 2
            box = np.clip([pixels.min(1), pixels.max(1) + 1], 0, half)
            (left, top), (right, bottom) = box.astype(int)
            near[top:bottom, left:right] = True
        corners, looks = np.vstack(shown).reshape(-1, 3), np.append(looks, np.uint32(0))
        caster = RayCaster(corners, np.arange(len(corners)).reshape(-1, 3))
        seen = np.zeros(near.shape, np.uint32)
        seen[near] = looks[caster.faces(self.position, coarse[near])]

        rough = np.pad(seen & _VISIBLE_BITS, (0, 1), "edge")
        edges = (rough[:-1, :-1] != rough[1:, :-1]) | (rough[:-1, :-1] != rough[:-1, 1:])
        rows, columns = 2 * np.array(edges.nonzero())[:, None] + _OTHER_PIXELS
        seen = seen.repeat(2, 1).repeat(2, 0)
        faces = caster.faces(self.position, self.rays[rows, columns])
        seen[rows, columns] = looks[faces].reshape(3, -1)
        return seen

    def shade(self, part: Part) -> np.ndarray:
        """Each triangle's colour [N, 4], by the light and by a weaker one at the camera."""
        corners = part.triangles
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals *= np.sign((normals * (self.position - corners[:, 0])).sum(1, keepdims=True))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
        light = 0.45 + 0.38 * np.maximum(normals @ _LIGHT, 0) + 0.27 * normals @ _BEHIND
        return _opaque(light[:, None] * part.tints * part.colour)


def _opaque(colours: np.ndarray) -> np.ndarray:
    """With four bytes, a pixel is one word, and is copied as one."""
    return np.insert(colours.clip(0, 255).astype(np.uint8), 3, 255, -1)


def _words(pixels: np.ndarray) -> np.ndarray:
    return pixels.view(np.uint32)[..., 0]


def _shadow(triangles: np.ndarray) -> np.ndarray:
    return triangles - (triangles[..., 2:] - 1e-4) * _LIGHT / _LIGHT[2]


class Painter:
    """Draws a task's episodes."""

    def __init__(self, task: Task) -> None:
        def frames(joints: jax.Array) -> jax.Array:
            tcp = jnp.vstack(controller.tcp_frame(joints, task.robot))
            return jnp.concatenate([controller.link_frames(joints, task.robot), tcp[None]])

        self._robot, self._models, self._markers = task.robot, task.models, jax.jit(task.markers)
        self._compiled_frames = jax.jit(jax.vmap(frames))

    def _frames(self, joints: np.ndarray) -> np.ndarray:
        """The links' frames and then the TCP's, as [T, links + 1, 4, 3]."""
        chunks = np.resize(joints, (-(-len(joints) // _CHUNK), _CHUNK, joints.shape[1]))
        return np.concatenate([self._compiled_frames(chunk) for chunk in chunks])[: len(joints)]

    def paint(
        self,
        episode: Episode,
        states: RawState,
        size: Size,
        around: RawState | None = None,
        whole: bool = False,
    ) -> Iterator[Image.Image]:
        """A picture of each of `states` [T, ...]. In view are start, goal and `around`.

        With `whole`, so is the arm.
        """
        started, markers = episode.bodies, jax.device_get(self._markers(episode))
        ghosts = list(parts.goal(self._models, started, *markers))
        joints = np.vstack([episode.joints, *([around.joints] if around else [])])
        places = self._frames(joints)[:, :, 0]
        tcps = np.vstack([*places, self._robot.base_position]) if whole else places[:, -1]
        resting = parts.bodies(self._models, started, started.pose)
        points = [tcps, *(part.triangles[:, 0] for part in (*ghosts, *resting))]
        camera = _Camera(np.vstack(points), (_OVERSAMPLING * size[0], _OVERSAMPLING * size[1]))
        table = camera.table()
        shadowed = _words(_opaque(_SHADOW * table[..., :3]))
        if ghosts:
            colours = _words(np.vstack([camera.shade(ghost) for ghost in ghosts]))
            seen = camera.see([ghost.triangles for ghost in ghosts], colours)
            veiled = np.flatnonzero(seen)
            veil = _GHOST * seen.reshape(-1, 1)[veiled].view(np.uint8)

        rows = zip(self._frames(states.joints), states.joints, states.body_poses, strict=True)
        for frames, joints, poses in rows:
            shown = [
                *parts.robot(self._robot, frames[:-1], joints[-2:]),
                *parts.bodies(self._models, started, poses),
            ]
            solids = [part.triangles for part in shown]
            colours = _words(np.vstack([camera.shade(part) for part in shown]))
            looks = np.append(colours, np.full_like(colours, _IN_SHADOW))
            picture = camera.see([*solids, *map(_shadow, solids)], looks)
            np.copyto(picture, shadowed, where=picture == _IN_SHADOW)
            np.copyto(picture, _words(table), where=picture == 0)
            if ghosts:
                flat = picture.reshape(-1, 1).view(np.uint8)
                flat[veiled] = (1 - _GHOST) * flat[veiled] + veil
            large = Image.frombuffer("RGBX", tuple(camera.size), picture)
            yield large.reduce(_OVERSAMPLING).convert("RGB")
