import hashlib
import http.server
import threading
from pathlib import Path

import pytest

from dn50_jax import UserError
from dn50_jax.plan import TrainedFor
from dn50_jax.weights.loading import load_weights
from dn50_jax.weights.published import PUBLISHED, Published

CONTENT = (Path(__file__).parent / "written_by_pytorch" / "bare.pth").read_bytes()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers.get("Range"))
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        self.send_response(server.status or (206 if start else 200))
        self.send_header("Content-Length", str(len(server.content) - start))
        self.end_headers()
        self.wfile.write(server.content[start : server.breaks_at])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.ranges = CONTENT, []
        server.resumes, server.breaks_at, server.status = True, None, None
        server.url = f"http://127.0.0.1:{server.server_port}/weights.pth"
        digest = hashlib.sha256(CONTENT).hexdigest()
        for name, known in (("hashed", digest), ("unhashed", None)):
            entry = Published("ffdnet", TrainedFor((5, 5)), "Test licence", server.url, None, known)
            monkeypatch.setitem(PUBLISHED, name, entry)
        monkeypatch.setenv("DN50_CACHE", str(tmp_path))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("dn50_jax.weights.download.CHUNK_BYTES", 500)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_weights_are_fetched_once_and_their_licence_shown(server, caplog):
    for _ in range(2):
        assert load_weights("hashed").only("").trained_for.sigma_range == (5, 5)
    assert server.ranges == [None]
    assert "Test licence" in caplog.text


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_carries_on(server, resumes):
    server.breaks_at, server.resumes = 2000, resumes
    with pytest.raises(UserError, match="try again"):
        load_weights("hashed")
    server.breaks_at = None
    load_weights("hashed")
    assert server.ranges == [None, "bytes=2000-"]


@pytest.mark.parametrize(("name", "message"), [("hashed", "SHA-256"), ("unhashed", "damaged")])
def test_wrong_content_is_not_kept(server, name, message):
    server.content = b"<html>Please sign in</html>"
    with pytest.raises(UserError, match=message):
        load_weights(name)
    server.content = CONTENT
    assert load_weights(name).only("").network.config.width == 8


def test_a_missing_file_says_where_to_put_it(server):
    server.status = 404
    with pytest.raises(UserError, match=r"404.*hashed\.pth"):
        load_weights("hashed")
