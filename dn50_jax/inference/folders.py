"""Denoises many files. One that fails is named, and the rest are finished."""

from collections.abc import Iterator, Sequence

from dn50_jax.console import log, printable, progress_bar
from dn50_jax.errors import UserError
from dn50_jax.images import Picture, check_writable, read_picture, write_picture
from dn50_jax.inference.denoiser import Denoiser
from dn50_jax.inference.destinations import Transfer
from dn50_jax.inference.overlapped import one_ahead


def denoise_files(denoiser: Denoiser, transfers: Sequence[Transfer]) -> Iterator[Transfer]:
    """Yields each transfer that succeeded, once its file is written."""
    with progress_bar() as bar:
        task = bar.add_task("denoising", total=len(transfers))

        def denoised() -> Iterator[tuple[Transfer, Picture]]:
            for done, (transfer, reading) in enumerate(one_ahead(_read, transfers)):
                bar.update(task, completed=done, description=printable(transfer.source.name))
                try:
                    picture = reading.result()
                    result = denoiser.run(picture.pixels, None, lambda n: bar.advance(task, n))
                except UserError as error:
                    named = str(transfer.source) in str(error)
                    log.error("%s", error if named else f"{transfer.source}: {error}")
                    continue
                origin = "estimated" if denoiser.sigma is None else "given"
                log.info("%s: σ = %.1f (%s)", transfer.source, result.sigma, origin)
                for warning in result.warnings:
                    log.warning("%s: %s", transfer.source, warning)
                yield transfer, picture.with_pixels(result.pixels)

        for (transfer, _), writing in one_ahead(_write, denoised()):
            if isinstance(failure := writing.exception(), UserError | OSError):
                log.error("%s was not saved: %s", transfer.target, failure)
            else:
                writing.result()
                yield transfer


def _read(transfer: Transfer) -> Picture:
    picture = read_picture(transfer.source)
    check_writable(transfer.target, picture)
    return picture


def _write(finished: tuple[Transfer, Picture]) -> None:
    write_picture(finished[0].target, finished[1])
