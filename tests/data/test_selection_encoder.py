import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError

from dn50_jax.data.selection.encoder import Encoder
from dn50_jax.errors import UserError
from dn50_jax.images import read_rgb
from dn50_jax.photos import PHOTOS

RECORDED = Path(__file__).parent / "selection"
EXPECTED = json.loads((RECORDED / "expected.json").read_text())["embeddings"]


def assert_matches_transformers(encoder, name):
    embedding = encoder.embed([encoder.prepare(read_rgb(PHOTOS / "coffee.jpg"))])
    np.testing.assert_allclose(embedding, [EXPECTED[name]], atol=2e-5)


@pytest.mark.parametrize("family", ["clip", "dinov2", "vit"])
def test_each_family_matches_transformers(family):
    assert_matches_transformers(Encoder(str(RECORDED / family)), family)


def test_published_dinov2_matches_transformers():
    name = "facebook/dinov2-small"
    try:
        encoder = Encoder(name)
    except UserError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    assert_matches_transformers(encoder, name)


def test_a_repository_without_safetensors_is_read_from_its_pickle(monkeypatch):
    def download(repository, name):
        if not (path := RECORDED / "clip" / name).exists():
            raise EntryNotFoundError(name)
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert_matches_transformers(Encoder("someone/clip"), "clip")


@pytest.mark.parametrize("name", ["someone/absent", "/no/such/folder"])
def test_a_missing_encoder_says_how_to_get_it(name, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=f"hf download {name}"):
        Encoder(name)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RECORDED / "vit", tmp_path / "vit")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "resnet"}, "use a CLIP, DINOv2 or ViT"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"num_attention_heads": 3}, "3 heads"),
        ({"num_hidden_layers": 3}, "missing: encoder.layer.2"),
    ],
)
def test_other_networks_are_refused(folder, change, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=message):
        Encoder(str(folder))


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_damaged_and_absent_files_are_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-5])
    with pytest.raises(UserError, match=f"{name} is .* copy it again"):
        Encoder(str(folder))
    (folder / name).unlink()
    with pytest.raises(UserError, match=f"has no {name}"):
        Encoder(str(folder))
