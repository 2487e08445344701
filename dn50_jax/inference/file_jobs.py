"""How one file becomes pictures for the Denoiser, and how their results become a file."""

import abc
import shutil
from collections.abc import Callable, Iterator

from dn50_jax.errors import UserError
from dn50_jax.files import replacing
from dn50_jax.images import check_writable, read_picture, write_picture
from dn50_jax.images.formats import Format
from dn50_jax.inference.denoiser import Noisy, Result
from dn50_jax.inference.destinations import Transfer

# Encoding a JPEG again adds an error of about this many 8-bit levels. If less noise than that was
# removed, the file is copied instead.
ENCODING_ERROR = 1.0

type NextResult = Callable[[], tuple[Noisy, Result]]


class Job(abc.ABC):
    """The work on one file. `pictures` runs in one thread while `save` runs in another."""

    def __init__(self, transfer: Transfer, count: int) -> None:
        self.source, self.target = transfer
        # The number of pictures.
        self.count = count
        self.is_abandoned = self.is_copied = False
        # How a result differs from its original, apart from the noise.
        self.remarks: list[str] = []

    @abc.abstractmethod
    def pictures(self) -> Iterator[Noisy]: ...

    @abc.abstractmethod
    def save(self, next_result: NextResult) -> None:
        """Writes the file. It calls `next_result` once for each picture, in order."""

    def copy(self) -> None:
        self.is_copied = True
        with replacing(self.target, can_be_redone=True) as partial:
            shutil.copyfile(self.source, partial)


class PictureJob(Job):
    """A file that holds one picture, which is read and written whole."""

    def __init__(self, transfer: Transfer, format: Format) -> None:
        super().__init__(transfer, count=1)
        self._picture, self._format = read_picture(self.source), format
        if left_out := ", ".join(check_writable(self.target, self._picture, format)):
            if transfer.replaces_source():
                raise UserError(
                    f"{self.source} is left as it is, since its result would lack its "
                    f"{left_out}; choose another output"
                )
            self.remarks.append(f"lacks the original's {left_out}")

    def pictures(self) -> Iterator[Noisy]:
        yield Noisy(self._picture.pixels)

    def save(self, next_result: NextResult) -> None:
        _, result = next_result()
        negligible = ENCODING_ERROR if self._format.is_lossy else 0
        if self._format is self._picture.metadata.format and result.removed <= negligible:
            self.copy()
        else:
            write_picture(self.target, self._picture.with_pixels(result.pixels), self._format)
