import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dn50_jax import UserError
from dn50_jax.data import pipeline
from dn50_jax.data.augment import random_patch
from dn50_jax.data.pipeline import ImageCache, batches
from dn50_jax.data.sources import ImageFile, Pool
from dn50_jax.recipe import Augment, Phase
from tests.helpers import photo, save


def flat_pool(folder, levels, weight=1.0, side=8):
    """Each image is one grey level, by which its patches are known."""
    paths = [save(folder / f"{level}.png", np.full((side, side), level, "u1")) for level in levels]
    return Pool("flat", [ImageFile(path, path.name, side, side) for path in paths], weight)


def levels_drawn(pools, phase, seed=0):
    dataset = batches(pools, phase, Augment(), (seed,), ImageCache())
    return np.array([dataset[step][:, 0, 0, 0] for step in range(phase.steps)])


def test_sources_are_mixed_by_weight(tmp_path):
    pools = [flat_pool(tmp_path, [0, 1], 12), flat_pool(tmp_path, [200], 88)]
    assert (levels_drawn(pools, Phase(4, 10, 20)) == 200).mean() == pytest.approx(0.88, abs=0.01)


def test_an_epoch_visits_every_image_in_an_order_that_the_seed_sets(tmp_path):
    pools, phase = [flat_pool(tmp_path, range(12))], Phase(4, 4, 3)
    first = levels_drawn(pools, phase)
    assert sorted(first.ravel()) == list(range(12))
    np.testing.assert_array_equal(levels_drawn(pools, phase), first)
    assert not np.array_equal(levels_drawn(pools, phase, seed=1), first)


def test_large_data_is_decoded_once_for_many_patches(tmp_path, monkeypatch):
    pools, reads, read = [flat_pool(tmp_path, range(64))], [], pipeline.read_rgb
    monkeypatch.setattr(pipeline, "CACHE_BYTES", 16 * 8 * 8 * 3)
    monkeypatch.setattr(pipeline, "WINDOW_IMAGES", 16)
    monkeypatch.setattr(pipeline, "read_rgb", lambda path: reads.append(path) or read(path))
    drawn = levels_drawn(pools, Phase(4, 8, 128))
    assert (np.bincount(drawn.ravel()) == pipeline.PATCHES_PER_DECODE).all()
    assert len(reads) <= 2 * 64
    assert np.mean([len(set(batch)) for batch in drawn]) > 5


def test_odd_images_are_converted_and_unusable_ones_skipped(tmp_path, caplog):
    deep = save(tmp_path / "deep.png", np.full((8, 8, 4), 257 * 9, "u2"))
    cut = save(tmp_path / "cut.png", photo())
    cut.write_bytes(cut.read_bytes()[:2000])
    images = [
        ImageFile(deep, "", 8, 8),
        ImageFile(cut, "", 64, 64),
        *flat_pool(tmp_path, [1], side=2).images,
    ]
    assert (levels_drawn([Pool("odd", images, 1)], Phase(4, 4, 3)) == 9).all()
    assert caplog.text.count("cut.png") == 1


def test_a_patch_that_fits_no_image_is_refused(tmp_path):
    with pytest.raises(UserError, match="patch=8 at most"):
        levels_drawn([flat_pool(tmp_path, [1])], Phase(16, 1, 1))


@pytest.mark.parametrize(
    ("augment", "count"),
    [
        (Augment(), 8),
        (Augment(rotations=False), 4),
        (Augment(flips=False), 4),
        (Augment(False, False), 1),
    ],
)
def test_flips_and_rotations(augment, count):
    rng = np.random.default_rng(0)
    assert len({random_patch(photo(4, 4), 4, augment, rng).tobytes() for _ in range(200)}) == count


@given(st.integers(1, 40), st.integers(0, 30), st.integers(0, 30), st.integers(0, 1000))
def test_any_augmentation_gives_a_whole_patch(size, extra_rows, extra_columns, seed):
    image, augment = (
        photo(size + extra_rows, size + extra_columns),
        Augment(True, True, 0.5, 0.5, 0.3),
    )
    patch = random_patch(image, size, augment, np.random.default_rng(seed))
    assert (patch.shape, patch.dtype) == ((size, size, 3), np.uint8)
