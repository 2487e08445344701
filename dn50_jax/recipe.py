"""The dataclasses that recipes are written in. Importing this module does not import JAX."""

import dataclasses
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from dn50_jax.plain_data import record
from dn50_jax.plan import InferencePlan, Member, Sigma, Tiling

__all__ = [
    "SDE", "Adversary", "Augment", "Data", "InferencePlan", "Loss", "Member", "Model", "Noise",
    "Optimizer", "Phase", "Pretrained", "Recipe", "Run", "Schedule", "ScoreMatching", "Selection",
    "Source", "Supervised", "Tiling",
]  # fmt: skip

type Name = Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$")]
type Share = Annotated[float, Field(ge=0, le=1)]
type Decay = Annotated[float, Field(ge=0, lt=1)]


@record
class Model:
    """A network to train. Its published sizes are changed first by `sizes`, then by `preset`."""

    architecture: str
    preset: str | None = None
    sizes: dict[str, Any] = dataclasses.field(default_factory=dict)


@record
class Selection:
    """Keeps the sharpest and most natural images, balanced over kinds of scene."""

    # The largest number of images to keep.
    count: PositiveInt | None = None
    min_side: NonNegativeInt = 900
    # An image must be in this best fraction by each of Laplacian variance, BRISQUE and NIQE.
    best_share: Share = 0.3
    clusters: PositiveInt = 20
    # The image encoder whose embeddings are clustered: a name on Hugging Face, or a folder.
    encoder: str = "openai/clip-vit-base-patch32"


@record
class Source:
    """A named collection of images, which `--data` supplies."""

    name: str
    # Its share of the patches, relative to the other sources. None samples all images equally.
    weight: PositiveFloat | None = None
    # Use only this many of its images: a random subset that is always the same.
    limit: PositiveInt | None = None
    selection: Selection | None = None


@record
class Augment:
    """Augmentations of a clean patch. A `Share` is the probability that one is applied."""

    flips: bool = True
    rotations: bool = True
    # Crop up to twice the patch size, and downscale.
    shrink: Share = 0.0
    # Shuffle the channels, and raise the saturation and contrast.
    recolor: Share = 0.0
    # Repeat a small crop on a slanted grid, to imitate a façade or a fabric.
    repeat: Share = 0.0
    # Unsharp masking.
    sharpen: Share = 0.0
    # Crop every patch at this multiple of its size, or as near as the image allows, and downscale.
    reduction: PositiveInt = 1
    # Every patch is a whole image, resized.
    whole: bool = False


@record
class Data:
    """The images that a run trains on."""

    sources: Annotated[tuple[Source, ...], Field(min_length=1)] = (Source("div2k"), Source("lsdir"))
    augment: Augment = Augment()
    # What the sources hold. `clean` images get the run's `Noise`, and `noisy` ones have their own.
    # `pairs` are clean images with noisy partners of the same names in `--data noisy=FOLDER`.
    holds: Literal["clean", "noisy", "pairs"] = "clean"
    # Hard mining: keep only this fraction of the patches, on which the starting weights do worst.
    hardest: Annotated[float, Field(gt=0, le=1)] | None = None

    def __post_init__(self) -> None:
        if self.holds != "clean":
            if self.augment != Augment(self.augment.flips, self.augment.rotations):
                raise ValueError("only flips and rotations leave an image's own noise as it is")
            if self.hardest:
                raise ValueError("hard patches are mined from clean images only")
        if len({source.weight is None for source in self.sources}) > 1:
            raise ValueError("give every source a weight, or none")


@record
class Noise:
    """The noise added in training: white and Gaussian by default. σ is on the scale of 0 to 255."""

    sigma: Sigma = 50.0
    # The fraction of patches whose σ is drawn uniformly from `sigma_range` instead.
    varied: Share = 0.0
    sigma_range: tuple[Sigma, Sigma] = (0.0, 75.0)
    # The fraction of patches that are turned grey, with the same noise in all three channels.
    grey: Share = 0.0
    # Whether noisy patches are clipped and rounded to 8 bits, as in a file.
    clipped: bool = True
    # The fraction of batches with mixup, which blends each noisy and clean pair with another.
    mixup: Share = 0.0
    # The fraction of patches that go through the camera simulator instead. It adds a camera's,
    # microscope's or film's noise, or sometimes none. A network that takes σ is still given
    # `sigma`, so it must learn to judge the noise level itself.
    camera: Share = 0.0


@record
class Loss:
    """A term of an objective. docs/recipes.md defines each kind."""

    kind: Literal[
        "l1", "l2", "smooth_l1", "charbonnier", "psnr", "batch_psnr", "brightness", "histogram",
        "luma_chroma", "sobel", "gradient_weighted", "high_frequency", "wavelet", "ssim", "ms_ssim",
        "sinkhorn", "vgg16", "vgg19",
    ]  # fmt: skip
    weight: PositiveFloat = 1.0
    # Added to the mean squared error before the PSNR losses take its logarithm.
    epsilon: PositiveFloat = 1e-8

    @property
    def is_perceptual(self) -> bool:
        """Whether it needs a pretrained classifier."""
        return self.kind.startswith("vgg")


@record
class Adversary:
    """A discriminator, trained beside the network by the same kind of optimiser."""

    discriminator: Literal["vgg11", "patchgan"]
    criterion: Literal["logistic", "least_squares"] = "logistic"
    # The weight of the adversarial term in the denoiser's loss.
    weight: PositiveFloat = 1e-3
    # The discriminator's learning rate, as a fraction of the denoiser's.
    rate_share: PositiveFloat = 1.0
    # The number of channels in the discriminator's first layer.
    width: PositiveInt = 64


@record
class Supervised:
    """Compares the output with the clean patch."""

    # Each entry is a weighted sum of losses. With several entries, the run cycles through them.
    losses: Annotated[
        tuple[Annotated[tuple[Loss, ...], Field(min_length=1)], ...], Field(min_length=1)
    ] = ((Loss("l1"),),)
    # The run is divided into this many equal periods, and each uses the next entry of `losses`.
    # There is always at least one period for each entry.
    turns: PositiveInt = 1
    kind: Literal["supervised"] = "supervised"
    # Also apply the losses to a network's intermediate images.
    every_stage: bool = False
    adversary: Adversary | None = None
    # The weight of the loss that trains OptiMalDiff's diffusion module.
    diffusion: NonNegativeFloat = 0.0


@record
class ScoreMatching:
    """Learns from noisy patches alone, by adding more noise and learning to remove it."""

    # The highest σ after the extra noise is added, as a multiple of the patch's own σ.
    max_ratio: Annotated[float, Field(gt=1)] = 25.5
    kind: Literal["score_matching"] = "score_matching"


@record
class SDE:
    """Trains Refusion: at a random time step of its SDE, the network learns the reverse step."""

    # `step` compares the reverse step with the ideal one. `noise` compares the predicted noise with
    # the true noise, by L1 at high noise levels and L2 at low ones.
    match: Literal["step", "noise"] = "step"
    kind: Literal["sde"] = "sde"


@record
class Optimizer:
    # Muon's updates are scaled to the size of AdamW's, so the two take similar learning rates.
    name: Literal["adam", "adamw", "lion", "muon"] = "adamw"
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None


@record
class Schedule:
    """The learning rate's warm-up, hold and decay. Lengths are fractions of the run."""

    # The peak learning rate.
    rate: PositiveFloat
    decay: Literal["constant", "cosine", "linear"] = "cosine"
    warmup: Share = 0.0
    hold: Share = 0.0
    # The learning rate at the end of the decay, as a fraction of the peak.
    floor: Share = 0.0
    # The points in the run, as fractions of it, at which the learning rate is divided by ten.
    drops: tuple[Share, ...] = ()
    # The number of times that the decay is run. Each cycle restarts from the peak.
    cycles: PositiveInt = 1


@record
class Phase:
    """A stretch of a run with one patch size and one batch size."""

    patch: PositiveInt
    # The global batch size, summed over all devices.
    batch: PositiveInt
    steps: NonNegativeInt = 0
    # The phase's length, if `steps` is 0. An epoch is one patch from each image.
    epochs: NonNegativeFloat = 0.0
    # Further patch sizes. Each batch takes its size at random from these and `patch`.
    other_patches: tuple[PositiveInt, ...] = ()
    # How many steps of the schedule one step stands for. The learning rate is multiplied by its
    # square root. `Recipe.fewer_steps` sets it.
    pace: PositiveFloat = 1.0

    @property
    def patches(self) -> tuple[int, ...]:
        return self.patch, *self.other_patches

    def __post_init__(self) -> None:
        if not (self.steps or self.epochs):
            raise ValueError("a phase needs steps or epochs")


@record
class Run:
    """One network, trained with one optimiser."""

    name: Name
    # None takes the network from the `start` weights.
    model: Model | None
    phases: Annotated[tuple[Phase, ...], Field(min_length=1)]
    schedule: Schedule
    # The starting weights: the name of an earlier run or of a `Pretrained`, or anything that
    # `dn50_jax.load` takes. None trains from scratch.
    start: str | None = None
    # Shell patterns, such as `*.bias`, for the parameters that train. The others are frozen.
    trainable: tuple[str, ...] = ("*",)
    data: Data = Data()
    noise: Noise = Noise()
    objective: Annotated[Supervised | ScoreMatching | SDE, Field(discriminator="kind")] = (
        Supervised()
    )
    optimizer: Optimizer = Optimizer()
    # `auto` is bfloat16 on accelerators that have it, and float32 elsewhere.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    # The decay of the weights' EMA, which is what gets validated and exported. 0 turns it off.
    ema: Decay = 0.0
    # Recompute each block in the backward pass, to save memory. None does so only for a phase that
    # would not fit otherwise.
    remat: bool | None = None
    # Gradient accumulation: split each device's batch into at least this many equal microbatches.
    # None takes the fewest that fit in memory.
    accumulation: PositiveInt | None = None
    # Shard the parameters, optimiser state and EMA over the devices, instead of replicating them.
    shard_state: bool = False
    # Starting weights for the networks inside a composite one, by attribute name. The values are as
    # for `start`.
    parts: dict[str, str] = dataclasses.field(default_factory=dict)
    # Stop when validation has not improved for this fraction of the run, and keep the best weights.
    patience: Share | None = None
    # Stop as soon as validation reaches this PSNR, and keep the best weights.
    target_psnr: PositiveFloat | None = None
    # Apply the clipping correction (see noise/clipping.py) to the input, both in training and when
    # the weights are used. None applies it if the starting weights need it.
    correct_clipping: bool | None = None
    # Let the network be wider or deeper than its starting weights, which fill a part of it.
    grow: bool = False

    def __post_init__(self) -> None:
        if self.data.holds == "noisy" and not isinstance(self.objective, ScoreMatching):
            raise ValueError("only score matching can learn from noisy images alone")
        if self.data.holds != "clean" and self.noise != Noise(self.noise.sigma):
            raise ValueError("these images have noise of their own, so `noise` would do nothing")
        if self.model is None and self.start is None:
            raise ValueError("a run needs a model, or weights to start from")
        if self.data.hardest and self.start is None:
            raise ValueError("mining hard patches needs weights to start from")

    @property
    def starts(self) -> list[str]:
        """The names of all its starting weights: `start`, and those in `parts`."""
        return list(filter(None, (self.start, *self.parts.values())))

    @property
    def may_stop_early(self) -> bool:
        return self.patience is not None or self.target_psnr is not None

    @property
    def largest_patch(self) -> int:
        return max(patch for phase in self.phases for patch in phase.patches)

    @property
    def losses(self) -> set[Loss]:
        sums = self.objective.losses if isinstance(self.objective, Supervised) else ()
        return {loss for terms in sums for loss in terms}

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases)


@record
class Pretrained:
    """Other people's weights, for a run to start from or for the inference plan to use."""

    name: Name
    # The weights' network. A demo trains a tiny one of this kind instead of loading them.
    model: Model
    # Anything that `dn50_jax.load` takes.
    weights: str


@record
class Recipe:
    """A whole method: the runs to train, in order, and how their results denoise an image."""

    runs: tuple[Run, ...]
    inference: InferencePlan
    pretrained: tuple[Pretrained, ...] = ()
    seed: NonNegativeInt = 0
    log_every: PositiveInt = 100
    validate_every: PositiveInt = 5000
    checkpoint_every: PositiveInt = 1000
    # How many of the latest checkpoints to keep. With two or more, a damaged one does not cost the
    # whole run.
    keep_checkpoints: PositiveInt = 2
    # Steps added to the last phase of each run that no other run starts from.
    extend: NonNegativeInt = 0
    # Record a profile of this many steps of each run.
    profile_steps: NonNegativeInt = 0
    # Scale the steps of all runs by one factor, so that together they take this many FLOP.
    budget: PositiveFloat | None = None
    # If a batch has to grow to a multiple of the device count, take fewer steps at a higher
    # learning rate.
    fewer_steps: bool = False

    def __post_init__(self) -> None:
        names = [run.name for run in self.runs] + [given.name for given in self.pretrained]
        if len(set(names)) < len(names):
            raise ValueError(f"runs need different names, but have {names}")
        for member in self.inference.members:
            if member.name not in names:
                raise ValueError(f"the inference plan names {member.name!r}, which is no run")

    def weights_of(self, name: str) -> str:
        """The weights of the `Pretrained` with this name, or else the name itself."""
        return next((given.weights for given in self.pretrained if given.name == name), name)
