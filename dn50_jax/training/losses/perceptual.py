"""Compares images by the features of a classifier that was trained on ImageNet."""

import functools
from collections.abc import Mapping

import jax.numpy as jnp
import safetensors
from jaxtyping import Array

from dn50_jax.errors import UserError
from dn50_jax.models.base import Images
from dn50_jax.models.vgg import VGGFeatures
from dn50_jax.weights.state_dict import load_state_dict, torch_shapes

type Classifiers = Mapping[str, VGGFeatures]
REPOSITORY, FILE_NAME = "timm/{}.tv_in1k", "model.safetensors"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def perceptual_loss(kind: str, classifiers: Classifiers, output: Images, target: Images) -> Array:
    def features(x: Images) -> Array:
        # The entries that use VGG-19 do not normalise its input.
        normalized = (x - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
        return classifiers[kind](normalized if kind == "vgg16" else x).astype(jnp.float32)

    return jnp.square(features(output) - features(target)).mean()


@functools.cache
def load_classifier(kind: str) -> VGGFeatures:
    from huggingface_hub import hf_hub_download

    repository, classifier = REPOSITORY.format(kind), VGGFeatures()
    try:
        path = hf_hub_download(repository, FILE_NAME)
    except OSError:
        raise UserError(
            f"the {kind} loss needs {repository} from Hugging Face, which cannot be reached; run "
            f"`hf download {repository} {FILE_NAME}` elsewhere, and copy its cache to $HF_HOME"
        ) from None
    with safetensors.safe_open(path, "np") as stored:
        tensors = {key: stored.get_tensor(key) for key in torch_shapes(classifier)}
    load_state_dict(classifier, tensors, repository)
    return classifier
