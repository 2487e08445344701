"""Fetches a file once. An interrupted download carries on where it stopped."""

from http import HTTPStatus
from pathlib import Path

import filelock
import requests

from dn50_jax.console import progress_bar
from dn50_jax.errors import UserError
from dn50_jax.weights.published import sha256_of

TIMEOUT_SECONDS, CHUNK_BYTES = 30, 2**16


def download(url: str, path: Path, sha256: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with filelock.FileLock(f"{path}.lock"):
        if path.exists():
            return
        try:
            _fetch_rest(url, partial)
        except requests.RequestException as error:
            cause = (
                error.response.status_code if error.response is not None else type(error).__name__
            )
            raise UserError(
                f"could not download {url} ({cause}); try again, or save it as {path} yourself"
            ) from None
        if sha256 and sha256_of(partial) != sha256:
            partial.unlink()
            raise UserError(f"{url} does not have the published SHA-256, so it was discarded")
        partial.replace(path)


def _fetch_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
            _fetch_rest(url, partial)
            return
        response.raise_for_status()
        resumes = response.status_code == HTTPStatus.PARTIAL_CONTENT
        remaining = int(response.headers.get("Content-Length", 0)) or None
        with partial.open("ab" if resumes else "wb") as file, progress_bar() as bar:
            task = bar.add_task(partial.stem, total=remaining)
            for chunk in response.iter_content(CHUNK_BYTES):
                bar.advance(task, file.write(chunk))
