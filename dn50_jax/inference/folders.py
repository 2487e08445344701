"""Denoises many files. One that fails is named, and the rest are finished.

Reading, denoising and writing each have a thread, and pass `Event`s along. A file's events are its
job and then its pictures, or the failure that stopped it. Writing is on the main thread, so that
Ctrl-C and SIGTERM unwind it and leave no half-written file.
"""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError

from dn50_jax.console import OUT_OF_MEMORY, log, printable, progress_bar
from dn50_jax.errors import UserError
from dn50_jax.images.formats import SUPPORTED, TIFF, cause_of
from dn50_jax.images.reading import list_planes, read_format
from dn50_jax.images.writing import format_named_by
from dn50_jax.inference.denoiser import Denoiser, Noisy, Result
from dn50_jax.inference.destinations import Transfer
from dn50_jax.inference.file_jobs import Job, PictureJob
from dn50_jax.inference.overlapped import in_background
from dn50_jax.inference.summaries import Summary, describe
from dn50_jax.runtime import release_freed_memory

# These stop one file, and not the others.
FAILURES = (UserError, OSError, MemoryError)
# Memory that is returned to the system costs page faults when it is next used, so it is not
# returned after every small picture.
SECONDS_BETWEEN_RELEASES = 2


@dataclasses.dataclass
class Event:
    transfer: Transfer
    job: Job | None = None
    noisy: Noisy | None = None
    outcome: Result | BaseException | None = None


def denoise_files(denoiser: Denoiser, transfers: Sequence[Transfer]) -> Generator[Transfer]:
    """Yields each transfer that succeeded, once its file is written."""
    reader = _Reader()
    with progress_bar() as bar:
        task = bar.add_task("denoising", total=len(transfers))

        def on_progress(event: Event, share: float) -> None:
            if reader.is_stopped:
                raise CancelledError
            name = printable(event.transfer.source.name)
            bar.update(task, advance=share / event.job.count if event.job else 0, description=name)

        read = in_background(reader.events(transfers), reader.stop)
        events = in_background(_denoised(denoiser, read, on_progress), reader.stop)
        with contextlib.closing(read), contextlib.closing(events):
            for event in events:
                if event.job and event.job.is_abandoned:
                    continue
                try:
                    summaries = _save(event, events)
                except FAILURES as error:
                    _report_failure(event.transfer, error)
                    if event.job:
                        event.job.is_abandoned = True
                    continue
                assert event.job is not None
                _report(event.job, summaries, is_sigma_given=denoiser.sigma is not None)
                yield event.transfer


class _Reader:
    def __init__(self) -> None:
        self.is_stopped = False
        self._job: Job | None = None

    def stop(self) -> None:
        self.is_stopped = True
        if self._job:
            self._job.is_abandoned = True

    def events(self, transfers: Sequence[Transfer]) -> Iterator[Event]:
        for transfer in transfers:
            job = None
            try:
                job = self._job = _open(transfer)
                yield Event(transfer, job)
                for noisy in job.pictures():
                    if job.is_abandoned:
                        break
                    yield Event(transfer, job, noisy)
            except FAILURES as error:
                yield Event(transfer, job, outcome=error)
            if self.is_stopped:
                return


def _open(transfer: Transfer) -> Job:
    source, target = transfer
    content, format = read_format(source), format_named_by(target)
    # If the source's suffix misstates its format, a result with that suffix keeps the true format.
    if format is SUPPORTED.get(source.suffix.lower()):
        format = content
    if content is format is TIFF:
        # Imported here, so that only users with TIFFs wait for tifffile to load.
        from dn50_jax.inference.tiff_job import open_tiff_job

        return open_tiff_job(transfer)
    if content is TIFF and (count := len(list_planes(source))) > 1:
        raise UserError(f"{target} cannot hold {count} pages or separate channels; write TIFF")
    return PictureJob(transfer, format)


def _denoised(
    denoiser: Denoiser, events: Iterator[Event], on_progress: Callable[[Event, float], None]
) -> Iterator[Event]:
    """Yields the same events in the same order, with the outcome of each picture filled in."""
    waiting: collections.deque[Event] = collections.deque()

    def pictures() -> Iterator[Noisy]:
        for event in events:
            waiting.append(event)
            if event.noisy is not None:
                yield event.noisy

    def advance(noisy: Noisy, share: float) -> None:
        on_progress(next(event for event in waiting if event.noisy is noisy), share)

    released = time.monotonic()
    for _, outcome in denoiser.stream(pictures(), on_progress=advance):
        if time.monotonic() > released + SECONDS_BETWEEN_RELEASES:
            release_freed_memory()
            released = time.monotonic()
        while waiting[0].noisy is None:
            yield waiting.popleft()
        waiting[0].outcome = outcome
        yield waiting.popleft()
    yield from waiting


def _save(first: Event, events: Iterator[Event]) -> list[Summary]:
    summaries = []

    def next_result() -> tuple[Noisy, Result]:
        event = next(events)
        if isinstance(result := event.outcome, BaseException):
            raise result
        assert event.noisy is not None and result is not None
        summaries.append(Summary.of(result))
        return event.noisy, result

    if isinstance(first.outcome, BaseException):
        raise first.outcome
    assert first.job is not None
    first.job.save(next_result)
    return summaries


def _report(job: Job, summaries: list[Summary], *, is_sigma_given: bool) -> None:
    line = describe(summaries, is_sigma_given=is_sigma_given, is_copied=job.is_copied)
    log.info("%s: %s", job.source, line)
    # Only one plane's warnings are shown, since the others' may differ only in their numbers.
    for warning in max((summary.warnings for summary in summaries), key=len, default=[]):
        log.warning("%s: %s", job.source, warning)
    for remark in [] if job.is_copied else job.remarks:
        log.warning("%s %s", job.target, remark)


def _report_failure(transfer: Transfer, error: BaseException) -> None:
    if isinstance(error, OSError):
        log.error("%s was not saved (%s)", transfer.target, cause_of(error))
    else:
        message = OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error)
        is_named = any(str(path) in message for path in transfer)
        log.error("%s", message if is_named else f"{transfer.source}: {message}")
