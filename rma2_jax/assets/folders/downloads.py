"""Fetches the public object sets into the cache, once."""

import hashlib
import http.client
import shutil
import tempfile
import urllib.request
import zipfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tqdm import tqdm

from rma2_jax.assets.sources import cache_folder
from rma2_jax.errors import InputError


class Download(NamedTuple):
    """A zip archive that holds an object set."""

    url: str
    members: str  # A glob for the files to keep, matched from the right.
    marker: str  # The set's root is the folder, among those files, that holds this.
    sha256: str  # of the kept files, since GitHub's archives are not byte-stable


SETS = ("ycb", "egad")
DOWNLOADS = {
    "ycb": Download(
        "https://github.com/openai/robogym/archive/9ff1111fd557b1a01911d7d8c9d59a453071c96e.zip",
        "stls/ycb/*/*.stl",
        "002_master_chef_can",
        "bfe6e82d01ce029b4a60907c544f8ec4c0b0665257175e3914f0871a1a9117c1",
    ),
}
_NO_EGAD = (
    "EGAD is not downloaded for you, because ManiSkill2's host is down. Get the folder "
    "asset/mani_skill2_egad of https://github.com/gen-robot/dppo (commit 09a19c4), or the meshes "
    "from https://dougsm.github.io/egad/"
)


def hash_folder(folder: Path) -> str:
    """SHA-256 over the relative paths and the contents of the folder's files."""
    digest = hashlib.sha256()
    for name in sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()):
        digest.update(name.encode() + b"\0" + (folder / name).read_bytes())
    return digest.hexdigest()


def fetch(name: str) -> Path:
    """The folder of a set in `SETS`. A download appears whole and verified, or not at all."""
    folder = cache_folder() / "objects" / name
    if folder.is_dir() and any(folder.iterdir()):
        return folder
    by_hand = f"Put the set in {folder} by hand, or give its folder to --objects"
    if not (download := DOWNLOADS.get(name)):
        raise InputError(f"{_NO_EGAD}. {by_hand}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            _unpack(download, Path(scratch), name).replace(folder)
        except (OSError, ValueError, http.client.HTTPException, zipfile.BadZipFile) as error:
            failure = f"could not download {name} from {download.url}: {error}"
            raise InputError(f"{failure}. {by_hand}") from error
    return folder


def _unpack(download: Download, scratch: Path, label: str) -> Path:
    archive, files = scratch / "archive.zip", scratch / "files"
    with (
        urllib.request.urlopen(download.url, timeout=30) as response,
        archive.open("wb") as out,
        tqdm.wrapattr(response, "read", response.length, desc=f"Fetching {label}") as reader,
    ):
        shutil.copyfileobj(reader, out)
    with zipfile.ZipFile(archive) as opened:
        wanted = [name for name in opened.namelist() if PurePosixPath(name).match(download.members)]
        opened.extractall(files, wanted)
    marker = min(files.rglob(download.marker), default=None)
    if marker is None:
        raise ValueError(f"the archive holds no {download.marker}")
    if (found := hash_folder(marker.parent)) != download.sha256:
        raise ValueError(f"its checksum is {found}, not {download.sha256}")
    return marker.parent
