"""Fetches a file once. An interrupted download carries on where it stopped."""

import dataclasses
import re
import shutil
from http import HTTPStatus
from pathlib import Path

import filelock
import requests
from rich.filesize import decimal

from dn50_jax.console import progress_bar
from dn50_jax.errors import UserError
from dn50_jax.weights.published import sha256_of

TIMEOUT_SECONDS, CHUNK_BYTES = 30, 2**16


class Refused(UserError):
    """The server wants a login, or rejected the one given."""


@dataclasses.dataclass(frozen=True)
class Token(requests.auth.AuthBase):
    """A bearer token. It goes only to the first host, since requests drops it at a redirect."""

    secret: str = dataclasses.field(repr=False)

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # http.client would refuse it too, but with a message that shows the token.
        if not (self.secret.isascii() and self.secret.isprintable()):
            raise Refused("the token has characters that no token has; log in again")
        request.headers["Authorization"] = f"Bearer {self.secret}"
        return request


def download(
    url: str, path: Path, sha256: str | None, token: Token | None = None, copies: int = 1
) -> None:
    """Downloads `url` to `path`, unless that exists, and checks its SHA-256 if one is given.

    The disk must have room for `copies` times the file's size: 2 for an archive to be unpacked.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    shown_url = re.sub(r"//[^/]*@", "//", url)
    with filelock.FileLock(f"{path}.lock"):
        if path.exists():
            return
        try:
            _fetch_rest(url, partial, token, copies)
        except requests.RequestException as error:
            cause = (
                error.response.status_code if error.response is not None else type(error).__name__
            )
            refused = cause in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            cure = f"try again, or save it as {path} yourself"
            raise (Refused if refused else UserError)(
                f"could not download {shown_url} ({cause}); {cure}"
            ) from None
        if sha256 and sha256_of(partial) != sha256:
            partial.unlink()
            raise UserError(f"{shown_url} does not have the published SHA-256, so it was discarded")
        partial.replace(path)


def _fetch_rest(url: str, partial: Path, token: Token | None, copies: int) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(
        url, headers=headers, auth=token, stream=True, timeout=TIMEOUT_SECONDS
    ) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            # The partial file is complete, or else longer than the server's and so another file.
            if response.headers.get("Content-Range") != f"bytes */{have}":
                partial.unlink()
                _fetch_rest(url, partial, token, copies)
            return
        response.raise_for_status()
        kept = have if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        remaining = int(response.headers.get("Content-Length", 0))
        _check_room(partial.parent, (kept + remaining) * copies - have)
        with partial.open("ab" if kept else "wb") as file, progress_bar() as bar:
            task = bar.add_task(partial.stem, total=remaining or None)
            for chunk in response.iter_content(CHUNK_BYTES):
                bar.advance(task, file.write(chunk))


def _check_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{folder} needs {decimal(needed)} and has {decimal(free)} free; "
            "make room, or choose another disk"
        )
