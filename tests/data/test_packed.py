import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dn50_jax import UserError
from dn50_jax.cli import main
from dn50_jax.data import packed, packing, stored
from dn50_jax.data.listing import write_list
from dn50_jax.data.pipeline import batches
from dn50_jax.data.reader import Reader
from dn50_jax.data.scanning import scan
from dn50_jax.data.sources import build_catalog
from dn50_jax.recipe import Augment, Data, Phase
from tests.helpers import photo, save

PIXELS = np.random.default_rng(0).integers(0, 256, (300, 257, 3), np.uint8)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    packing.pack(scan(str(save(folder / "a.png", PIXELS))), folder / "pack")
    return scan(str(folder / "pack"))[0]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_PIXELS", 2 * 40 * 50)
    for number in range(6):
        save(tmp_path / f"photos/{number}.png", photo(40, 50, top=20 * number))
    return tmp_path / "photos"


@given(st.integers(0, 299), st.integers(1, 300), st.integers(0, 256), st.integers(1, 300))
def test_any_crop_is_exact(large, top, height, left, width):
    region = np.s_[top : top + height, left : left + width]
    np.testing.assert_array_equal(large[region], PIXELS[region])


def test_a_crop_reads_only_its_own_tiles(large, monkeypatch):
    read, tile = [], packed.PackedImage._tile
    monkeypatch.setattr(packed.PackedImage, "_tile", lambda *a: read.append(a[1:]) or tile(*a))
    large[130:200, 100:140]
    assert read == [(1, 0), (1, 1)]


def test_a_pack_trains_as_its_folder_does(photos, tmp_path):
    save(photos / "DIV2K_train_LR_bicubic/0.png", photo(8, 8))
    main(["data", "pack", str(photos), "-o", str(tmp_path / "pack")])
    catalogs = [build_catalog([str(path)], [Data()]) for path in (photos, tmp_path / "pack")]
    assert catalogs[0].fingerprints() == catalogs[1].fingerprints()
    first, second = (
        batches(catalog.pools(Data()), Phase(16, 8, 1), Augment(), (0,), Reader())[0]
        for catalog in catalogs
    )
    np.testing.assert_array_equal(first.patches, second.patches)
    write_list(tmp_path / "some.txt", catalogs[1].unnamed[:2])
    assert scan(str(tmp_path / "some.txt")) == catalogs[1].unnamed[:2]


def test_packing_carries_on_after_an_interruption(photos, tmp_path, monkeypatch):
    output, reads, read = tmp_path / "pack", [], stored.read_rgb

    def interrupt_once(path):
        reads.append(path.stem)
        if reads == list("012345"):
            raise KeyboardInterrupt
        return read(path)

    monkeypatch.setattr(stored, "read_rgb", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        packing.pack(scan(str(photos)), output, workers=1)
    with pytest.raises(UserError, match="finishes it"):
        scan(str(output))
    assert packing.pack(scan(str(photos)), output) == 6
    assert reads == list("01234545")
    for image in scan(str(output)):
        np.testing.assert_array_equal(image.read(), read(tmp_path / image.name))


def test_a_broken_image_is_left_out(photos, tmp_path, caplog):
    (photos / "3.png").write_bytes((photos / "3.png").read_bytes()[:2000])
    assert packing.pack(scan(str(photos)), tmp_path / "pack") == 5
    assert "3.png" in caplog.text


def test_packing_overwrites_nothing(photos, tmp_path):
    images = scan(str(photos))
    packing.pack(images, tmp_path / "pack")
    with pytest.raises(UserError, match="other images"):
        packing.pack(images[1:], tmp_path / "pack")
    with pytest.raises(UserError, match="not empty"):
        packing.pack(images, photos)


def test_a_damaged_or_newer_pack_is_named(photos, tmp_path):
    packing.pack(scan(str(photos)), output := tmp_path / "pack")
    image, shard = scan(str(output))[0], min(output.glob("*.array_record"))
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(OSError, match="damaged"):
        image.read()
    (output / "pack.json").write_text('{"format_version": 2, "shards": {}}')
    with pytest.raises(UserError, match="upgrade"):
        scan(str(output))
