import contextlib
import dataclasses
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import types
import zipfile

import pytest

from dn50_jax import UserError
from dn50_jax.cli import main
from dn50_jax.data import download as downloading
from dn50_jax.data.download import DATA_SETS, download_data_set
from dn50_jax.data.sources import build_catalog
from dn50_jax.data.unpack import unpack
from dn50_jax.recipe import Data
from tests.helpers import photo, save

TOKEN = "hf_secret"
LAYOUT = {
    "DIV2K_valid_HR.zip": ["DIV2K_valid_HR/0801.png"],
    "DIV2K_train_HR.zip": ["DIV2K_train_HR/0001.png", "DIV2K_train_HR/0002.png"],
    "val1.tar.gz": ["val1/HR/val/0000003.png", "val1/X2/val/0000003x2.png"],
    "shard-00.tar.gz": ["0001000/0000001.png", "0001000/0000002.png"],
}


def archived(name, files):
    """`files` maps names to contents. In a tar file, a string is a link's target."""
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=0) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def pictures(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append((name, self.headers["Range"]))
        server.logins.add(self.headers["Authorization"])
        content = server.files[name]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if server.login and self.headers["Authorization"] != server.login:
            self.answer(401)
        elif server.redirect:
            self.answer(302, {"Location": f"{server.redirect}/{name}"})
        elif start >= len(content):
            self.answer(416, {"Content-Range": f"bytes */{len(content)}"})
        else:
            self.answer(206 if start else 200, {"Content-Length": len(content) - start})
            self.wfile.write(content[start : server.breaks_at])

    def answer(self, status, headers=()):
        self.send_response(status)
        for header in dict(headers).items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def png(tmp_path_factory):
    return save(tmp_path_factory.mktemp("png") / "a.png", photo(32, 32)).read_bytes()


@contextlib.contextmanager
def serving(png):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {name: archived(name, dict.fromkeys(LAYOUT[name], png)) for name in LAYOUT}
        server.requests, server.logins = [], set()
        server.login = server.redirect = server.breaks_at = None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def server(png, monkeypatch):
    """Takes the place of both sets' real addresses, in every test."""
    with serving(png) as server:
        for key, data_set in DATA_SETS.items():
            archives = {
                name: known and hashlib.sha256(server.files[name]).hexdigest()
                for name, known in data_set.archives.items()
                if name in LAYOUT
            }
            local = dataclasses.replace(data_set, url=server.url, archives=archives)
            monkeypatch.setitem(DATA_SETS, key, local)
        monkeypatch.setattr(downloading, "get_token", lambda: TOKEN)
        monkeypatch.setattr("dn50_jax.weights.download.CHUNK_BYTES", 500)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server


def test_the_command_makes_a_folder_that_data_takes(tmp_path, capsys):
    for name in DATA_SETS:
        main(["data", "download", name, "-o", str(tmp_path)])
    assert capsys.readouterr().out == f"{tmp_path / 'DIV2K'}\n{tmp_path / 'LSDIR'}\n"
    catalog = build_catalog([str(tmp_path)], [Data()])
    training = {image.file_name for image in catalog.unnamed}
    assert training == {"0001.png", "0002.png", "0000001.png", "0000002.png"}
    assert {image.file_name for image in catalog.validation} == {"0801.png", "0000003.png"}
    assert not [*tmp_path.rglob("*.zip"), *tmp_path.rglob("*.gz")]


@pytest.mark.parametrize(
    ("options", "cure"),
    [(["-o", "gs://bucket"], "local folder"), (["-o", "a", "--mirror", "folder"], "http://")],
)
def test_a_wrong_place_is_refused(options, cure, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main(["data", "download", "div2k", *options])
    assert cure in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("keep", [False, True])
def test_only_what_is_missing_is_fetched_again(server, tmp_path, keep):
    for _ in range(2):
        folder = download_data_set("div2k", tmp_path, keep_archives=keep)
    assert len(server.requests) == 2
    (folder / "DIV2K_train_HR/0002.png").unlink()
    download_data_set("div2k", tmp_path)
    assert len(pictures(folder)) == 3
    assert server.requests[2:] == ([] if keep else [("DIV2K_train_HR.zip", None)])


def test_a_broken_download_carries_on(server, tmp_path):
    server.breaks_at = 1000
    with pytest.raises(UserError, match="try again"):
        download_data_set("lsdir", tmp_path)
    server.breaks_at = None
    assert len(pictures(download_data_set("lsdir", tmp_path))) == 4
    assert server.requests[1] == ("val1.tar.gz", "bytes=1000-")


@pytest.mark.parametrize(("extra", "requests"), [(b"", 2), (b"more", 3)])
def test_a_partial_file_is_kept_if_it_is_complete(server, tmp_path, extra, requests):
    partial = tmp_path / "DIV2K/archives/DIV2K_valid_HR.zip.partial"
    partial.parent.mkdir(parents=True)
    partial.write_bytes(server.files["DIV2K_valid_HR.zip"] + extra)
    assert len(pictures(download_data_set("div2k", tmp_path))) == 3
    assert len(server.requests) == requests


@pytest.mark.parametrize("name", DATA_SETS)
def test_an_interrupted_extraction_leaves_whole_pictures_and_continues(
    server, png, tmp_path, monkeypatch, name
):
    copies = []

    def copy_and_fail_once(source, target):
        copies.append(target.write(source.read(100)))
        if len(copies) == 2:
            raise KeyboardInterrupt
        target.write(source.read())

    monkeypatch.setattr(shutil, "copyfileobj", copy_and_fail_once)
    with pytest.raises(KeyboardInterrupt):
        download_data_set(name, tmp_path)
    assert [path.read_bytes() for path in tmp_path.rglob("*.png")] == [png]
    download_data_set(name, tmp_path)
    assert {path.read_bytes() for path in tmp_path.rglob("*.png")} == {png}
    assert len(copies) == len(pictures(tmp_path)) + 1 and len(server.requests) == 2


@pytest.mark.parametrize(("name", "cause"), [("div2k", "SHA-256"), ("lsdir", "damaged")])
def test_one_wrong_byte_is_noticed_before_any_picture_is_written(server, tmp_path, name, cause):
    first = next(iter(DATA_SETS[name].archives))
    good = server.files[first]
    server.files[first] = good[:900] + bytes([good[900] ^ 1]) + good[901:]
    with pytest.raises(UserError, match=cause):
        download_data_set(name, tmp_path)
    assert not pictures(tmp_path)
    server.files[first] = good
    assert pictures(download_data_set(name, tmp_path))


def test_a_disk_without_room_to_unpack_is_refused_at_the_start(server, tmp_path, monkeypatch):
    free = 2 * len(server.files["DIV2K_valid_HR.zip"]) - 1
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=free))
    with pytest.raises(UserError, match=r"needs .* kB and has .* free"):
        download_data_set("div2k", tmp_path)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("token", "cause"),
    [(None, "needs a Hugging Face login"), ("hf_stale", "not accept"), ("hf_\nσ", "not accept")],
)
def test_lsdir_says_how_to_log_in(server, tmp_path, monkeypatch, token, cause):
    server.login = f"Bearer {TOKEN}"
    monkeypatch.setattr(downloading, "get_token", lambda: token)
    with pytest.raises(UserError, match=f"{cause}.*terms at https.*hf auth login") as raised:
        download_data_set("lsdir", tmp_path)
    assert "hf_" not in str(raised.value)


def test_the_token_goes_to_lsdirs_own_host_only(server, png, tmp_path):
    download_data_set("div2k", tmp_path)
    assert server.logins == {None}
    with serving(png) as other:
        server.login, server.redirect = f"Bearer {TOKEN}", other.url
        download_data_set("lsdir", tmp_path / "redirected")
        download_data_set("lsdir", tmp_path / "mirrored", mirror=f"{other.url}/")
    assert len(other.requests) == 4 and other.logins == {None}


def test_a_mirrors_password_is_not_shown(server, tmp_path):
    server.login = "another"
    with pytest.raises(UserError, match=f"{server.url}/val1.tar.gz .401") as raised:
        download_data_set("lsdir", tmp_path, mirror=server.url.replace("//", "//me:secret@"))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("kind", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("name", ["../out.png", "in/../../out.png", "{}/out.png"])
def test_nothing_is_written_outside_the_folder(tmp_path, kind, name):
    (tmp_path / kind).write_bytes(archived(kind, {name.format(tmp_path): b"x"}))
    with pytest.raises(UserError, match="outside"):
        unpack(tmp_path / kind, tmp_path / "set")
    assert not pictures(tmp_path)


def test_links_and_other_files_are_left_out(tmp_path):
    archive, folder = tmp_path / "a.tar.gz", tmp_path / "set"
    files = {"up": "..", "link.png": "../a.tar.gz", "run.sh": b"x"}
    archive.write_bytes(archived(archive.name, files))
    with pytest.raises(UserError, match="no PNG files"):
        unpack(archive, folder)
    archive.write_bytes(archived(archive.name, files | {"up/a.png": b"x"}))
    assert unpack(archive, folder) == ["up/a.png"]
    assert sorted(folder.rglob("*")) == [folder / "up", folder / "up/a.png"]
    assert not (folder / "up").is_symlink()
