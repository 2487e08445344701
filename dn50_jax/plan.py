"""What is stored with weights: the noise that they were trained on, and how to run them."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from dn50_jax.plain_data import record

type Sigma = Annotated[float, Field(ge=0, le=255)]


@record
class TrainedFor:
    """The noise and the patch size that a network was trained on. σ is on the scale of 0 to 255."""

    sigma_range: tuple[Sigma, Sigma] = (50.0, 50.0)
    # Whether the noisy images were clipped to black and white, as they are in a file.
    clipped: bool = True
    # Whether training included grey images, which have the same noise in every channel.
    grey_noise: bool = False
    patch: PositiveInt | None = None
    # Weights for a camera's real noise get no clipping correction, and no warning about σ.
    noise: Literal["white", "real"] = "white"

    @property
    def needs_clipping_correction(self) -> bool:
        return self.noise == "white" and not self.clipped


@record
class Tiling:
    """How an image is cut into overlapping square tiles, and how their results are blended."""

    # The side of a tile, or 0 for the whole image. None means the training patch size for a network
    # that pools globally, and otherwise 512, or 576 where that is less work.
    size: NonNegativeInt | None = None
    # The pixels that neighbouring tiles share. None means 64. If this or `size` is None, the
    # overlap is at most a quarter of a tile.
    overlap: NonNegativeInt | None = None
    blend: Literal["tapered", "linear", "uniform"] = "tapered"
    # Tile sizes for an image whose shorter side is under `size`. It gets the largest that fits, or
    # else tiles as long as that side. With no fallbacks, the image is padded instead.
    fallbacks: tuple[PositiveInt, ...] = ()
    # The distance between tiles, in place of `overlap`. It is at most three quarters of a tile.
    stride: PositiveInt | None = None


@record
class Member:
    """One network of an inference plan, and how it is run."""

    # The name of the run that trains it, or of a `Pretrained`.
    name: str
    weight: PositiveFloat = 1.0
    # The results of several tilings are averaged.
    tilings: Annotated[tuple[Tiling, ...], Field(min_length=1)] = (Tiling(),)
    # The number of views to average: 4 is the rotations by 90°, and 8 adds their mirror images.
    self_ensemble: Literal[1, 4, 8] = 1


@record
class InferencePlan:
    """The networks that denoise an image, and how their results are combined."""

    members: Annotated[tuple[Member, ...], Field(min_length=1)]
    # `mean` is the weighted mean of the members' results. `edges` is the same, except on edges that
    # only the first of two members shows, where it takes the second member's result.
    fusion: Literal["mean", "edges"] = "mean"

    def __post_init__(self) -> None:
        if self.fusion == "edges" and len(self.members) != 2:
            raise ValueError("fusion by edges takes two members")
