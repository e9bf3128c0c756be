"""Lets ManiSkill2 run with no renderer. Like `stock.py`, it stands alone under that interpreter.

The base class always builds a renderer, which needs a GPU. Physics, controllers, rewards and
success tests are untouched.
"""

import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import sapien.core as sapien
import trimesh
from transforms3d.euler import euler2quat


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _numbers(element: ElementTree.Element | None, attribute: str, default: str) -> np.ndarray:
    text = default if element is None else element.get(attribute, default)
    return np.array(text.split(), float)


@functools.cache
def _render_shapes(path: Path) -> list[SimpleNamespace]:
    mesh: Any = trimesh.load(path, force="mesh", skip_materials=True)
    return [SimpleNamespace(mesh=SimpleNamespace(vertices=mesh.vertices, indices=mesh.faces))]


def _visuals(urdf: Path, scale: float) -> dict[str | None, list[SimpleNamespace]]:
    """Each link's visual meshes, as plain data with the attributes of SAPIEN's own."""

    def body(visual: ElementTree.Element, mesh: ElementTree.Element) -> SimpleNamespace:
        position, angles = (_numbers(visual.find("origin"), key, "0 0 0") for key in ("xyz", "rpy"))
        return SimpleNamespace(
            name=visual.get("name", ""),
            scale=scale * _numbers(mesh, "scale", "1 1 1"),
            local_pose=sapien.Pose(scale * position, euler2quat(*angles)),
            get_render_shapes=lambda: _render_shapes(urdf.parent / mesh.attrib["filename"]),
        )

    return {
        link.get("name"): [body(v, m) for v in link.iter("visual") for m in v.iter("mesh")]
        for link in ElementTree.parse(urdf).iter("link")
    }


def install() -> None:
    """Makes the renderer inert, drops visuals, cameras and lights, and registers the tasks."""
    add_ground = sapien.Scene.add_ground
    sapien.Scene.add_ground = lambda scene, altitude, **_: add_ground(scene, altitude, render=False)
    sapien.Engine.set_renderer = _nothing
    sapien.SapienRenderer = mock.MagicMock
    for name in dir(sapien.ActorBuilder):
        if name.startswith("add_") and "visual" in name:
            setattr(sapien.ActorBuilder, name, _nothing)

    from mani_skill2.envs.ms1.base_env import MS1BaseEnv
    from mani_skill2.envs.sapien_env import BaseEnv

    BaseEnv._setup_cameras = BaseEnv._setup_lighting = _nothing
    load = MS1BaseEnv._load_partnet_mobility

    # The cabinets and the chair find their handles, wheels and seats among the visuals of the
    # model that was just loaded.
    def load_with_visuals(env: Any, fix_root_link: bool, scale: float, **options: Any) -> Any:
        visuals = _visuals(env.model_urdf_paths[env.model_id], scale)
        sapien.LinkBase.get_visual_bodies = lambda link: visuals.get(link.name, [])
        return load(env, fix_root_link, scale, **options)

    MS1BaseEnv._load_partnet_mobility = load_with_visuals
