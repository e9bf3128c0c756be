import hashlib
import http.server
import io
import threading
import zipfile

import pytest
import trimesh

from rma2_jax.assets.folders import downloads
from rma2_jax.assets.object_sets import RIGID
from rma2_jax.errors import InputError

CUBE = trimesh.creation.box((0.05, 0.05, 0.05))
MESH = CUBE.export(file_type="obj")


@pytest.fixture
def host(monkeypatch, empty_cache):
    """Serves an archive on loopback in place of a set's host, and lists the requests."""
    requests, body = [], io.BytesIO()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404 if self.path == "/gone" else 200)
            self.send_header("Content-Length", str(len(body.getvalue())))
            self.end_headers()
            self.wfile.write(body.getvalue()[: 50 if self.path == "/cut" else None])

    def serve(name, files, path="/set.zip", checksum=False):
        with zipfile.ZipFile(body, "w") as archive:
            for member, data in files.items():
                archive.writestr(member, data)
        download = downloads.DOWNLOADS[name]._replace(
            url=f"http://127.0.0.1:{server.server_port}{path}"
        )
        if checksum:
            ((member, data),) = files.items()
            hashed = member.partition("ycb/")[2].encode() + b"\0" + data
            download = download._replace(sha256=hashlib.sha256(hashed).hexdigest())
        monkeypatch.setitem(downloads.DOWNLOADS, name, download)
        return requests

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield serve
        server.shutdown()


YCB = {"x/stls/ycb/002_master_chef_can/a.stl": CUBE.export(file_type="stl")}


def test_a_set_is_downloaded_once_with_progress(host, capsys):
    requests = host("ycb", YCB, checksum=True)
    assert [m.name for m in RIGID.read("ycb").models + RIGID.read("ycb").models] == [
        "002_master_chef_can"
    ] * 2
    assert len(requests) == 1 and "Fetching ycb: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "path", "cause"),
    [
        (YCB, "/set.zip", "checksum"),
        (YCB, "/cut", "not a zip"),
        (YCB, "/gone", "404"),
        ({"x/other.obj": MESH}, "/set.zip", "holds no 002"),
    ],
)
def test_a_failure_names_the_url_and_the_folder(host, empty_cache, files, path, cause):
    host("ycb", files, path)
    with pytest.raises(InputError, match=f"127.0.0.1.*{cause}.*{empty_cache}/objects/ycb by hand"):
        RIGID.read("ycb")
    assert not list((empty_cache / "objects").iterdir())


def test_egad_says_where_to_get_it_without_calling_any_host(empty_cache, monkeypatch):
    monkeypatch.setattr(downloads.urllib.request, "urlopen", None)  # Any use of it now fails.
    with pytest.raises(InputError, match=f"asset/mani_skill2_egad.*{empty_cache}/objects/egad"):
        RIGID.read("egad")
    (empty_cache / "objects/egad/egad_train_set_coacd").mkdir(parents=True)
    (empty_cache / "objects/egad/egad_train_set_coacd/A00_0.obj").write_text(MESH)
    (empty_cache / "objects/egad/info_pick_train_v0.json").write_text('{"A00_0": {}}')
    assert [(m.name, m.density) for m in RIGID.read("egad").models] == [("A00_0", 100)]


def test_a_folder_filled_by_hand_needs_no_download(host, empty_cache):
    requests = host("ycb", {})
    (empty_cache / "objects/ycb").mkdir(parents=True)
    (empty_cache / "objects/ycb/box.obj").write_text(MESH)
    assert len(RIGID.read("ycb").models) == 1 and not requests


def test_the_ycb_checksum_is_that_of_the_real_meshes(host, real_data):
    meshes = {
        f"robogym-9ff1/robogym/assets/stls/{path.relative_to(real_data)}": path.read_bytes()
        for path in (real_data / "ycb").rglob("*.stl")
    }
    host("ycb", meshes | {"robogym-9ff1/robogym/assets/stls/other/a/b.stl": ""})
    assert len(list(downloads.fetch("ycb").iterdir())) == 79
