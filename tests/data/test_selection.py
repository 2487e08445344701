import dataclasses
import logging
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy import stats

from dn50_jax.data.scanning import scan
from dn50_jax.data.selection import Fate, check, rules, select, stages
from dn50_jax.data.selection.encoder import BATCH
from dn50_jax.data.selection.quality import measure
from dn50_jax.data.selection.survey import survey
from dn50_jax.errors import UserError
from dn50_jax.recipe import Selection
from tests.helpers import photo, save

ENCODERS = Path(__file__).parent / "selection"
SETTINGS = Selection(min_side=192, best_share=0.7, clusters=3, encoder=str(ENCODERS / "clip"))


def settings(**changes):
    return dataclasses.replace(SETTINGS, **changes)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DN50_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "photos"
    for index in range(10):
        save(folder / f"sharp{index}.png", photo(192, 200, top=30 * index, left=20 * index))
    save(folder / "blurred.png", cv2.GaussianBlur(photo(192, 200), (0, 0), 3))
    save(folder / "small.png", photo(191, 300))
    return folder


@pytest.fixture
def images(folder):
    return scan(str(folder))


@pytest.fixture
def scored(monkeypatch):
    calls = []
    monkeypatch.setattr(stages, "measure", lambda rgb: calls.append(rgb) or measure(rgb))
    return calls


def test_kept_images_are_large_and_among_the_best_by_every_score(images):
    large = [image for image in images if image.file_name != "small.png"]
    costs = np.array([measure(image.read()) for image in large]) * (-1, 1, 1)
    worst_ranks = stats.rankdata(costs, axis=0).max(1)
    expected = [image for image, rank in zip(large, worst_ranks, strict=True) if rank <= 8]
    outcome = select(images, settings(count=100))
    assert outcome.kept == expected
    fates = {verdict.image.file_name: verdict.fate for verdict in outcome.verdicts}
    assert (fates["small.png"], fates["blurred.png"]) == (Fate.SMALL, Fate.BLURRED)


def test_a_count_takes_the_best_of_each_cluster(images):
    outcome = select(images, settings(count=3, best_share=1))
    kept = {verdict.cluster: verdict.standing for verdict in outcome.with_fate(Fate.KEPT)}
    assert len(kept) == len(outcome.kept) == 3
    assert all(v.standing >= kept[v.cluster] for v in outcome.with_fate(Fate.SURPLUS))


def test_something_is_kept_however_strict_the_share(images):
    assert len(select(images, settings(best_share=0)).kept) == 1


def test_pictures_too_small_for_niqe_are_ranked_by_the_rest(tmp_path):
    save(tmp_path / "tiny/sharp.png", photo())
    save(tmp_path / "tiny/blurred.png", cv2.GaussianBlur(photo(), (0, 0), 2))
    kept = select(scan(str(tmp_path / "tiny")), settings(min_side=0, best_share=0.3)).kept
    assert [image.file_name for image in kept] == ["sharp.png"]


def test_a_second_run_agrees_and_reads_nothing(images, monkeypatch):
    first = select(images, SETTINGS)
    monkeypatch.delattr(type(images[0]), "read")
    assert select(images, SETTINGS) == first


def test_only_a_changed_file_is_scored_again(folder, scored):
    select(scan(str(folder)), SETTINGS)
    scored.clear()
    save(folder / "sharp0.png", photo(200, 200))
    select(scan(str(folder)), SETTINGS)
    assert [rgb.shape for rgb in scored] == [(200, 200, 3)]


def test_encoders_do_not_share_embeddings(images, caplog):
    select(images, SETTINGS)
    with caplog.at_level(logging.INFO, "dn50_jax"):
        select(images, settings(encoder=str(ENCODERS / "vit")))
    assert "scoring 0 images" in caplog.text
    assert "embedding 0 images" not in caplog.text


def test_finished_batches_survive_an_interruption(images):
    def interrupt_the_last(batch):
        if len(batch) < BATCH:
            raise KeyboardInterrupt
        return batch

    with pytest.raises(KeyboardInterrupt):
        survey(images, "measuring", "sizes", np.shape, interrupt_the_last)
    read = []
    sizes = survey(images, "measuring", "sizes", lambda rgb: read.append(rgb) or rgb.shape)
    assert len(read) == len(images) - BATCH
    assert [list(size) for size in sizes.values()] == [[i.height, i.width, 3] for i in images]


def test_broken_images_are_reported_and_left_out(folder, images, caplog):
    (folder / "sharp3.png").write_bytes((folder / "sharp3.png").read_bytes()[:5000])
    (broken,) = select(images, SETTINGS).with_fate(Fate.UNREADABLE)
    assert broken.image.file_name == "sharp3.png"
    assert "sharp3.png" in caplog.text
    with pytest.raises(UserError, match=r"none of the images .* can be read"):
        select([broken.image], SETTINGS)


def test_a_damaged_cache_is_named(images, cache):
    cache.mkdir()
    (cache / "selection.sqlite").write_text("not a database" * 20)
    with pytest.raises(UserError, match=r"selection\.sqlite .* delete it"):
        select(images, SETTINGS)


@pytest.mark.parametrize("function", [check, select])
def test_mistakes_are_found_before_any_scoring(function, images, folder, scored):
    with pytest.raises(UserError, match=r"no image is 900 pixels .* has 192"):
        function(images, settings(min_side=900))
    with pytest.raises(UserError, match=r"has no config\.json"):
        function(images, settings(encoder=str(folder)))
    check(images, SETTINGS)
    assert not scored


def test_clusters_are_the_groups_that_were_planted():
    groups = np.repeat(range(3), [40, 5, 2])
    points = np.eye(8)[groups] + np.random.default_rng(0).normal(0, 0.01, (47, 8))
    labels = rules.cluster(points.astype(np.float32), 3)
    assert np.array_equal(labels[:, None] == labels, groups[:, None] == groups)


@pytest.mark.filterwarnings("error")
def test_identical_pictures_make_one_cluster():
    assert list(rules.cluster(np.ones((4, 8), np.float32), 20)) == [0] * 4


@pytest.mark.parametrize(
    ("count", "expected"), [(2, [4, 6]), (4, [4, 6, 5, 3]), (None, [4, 6, 5, 3, 2])]
)
def test_clusters_give_their_best_in_turn(count, expected):
    labels, standings = np.array([0, 0, 0, 0, 0, 1, 2]), np.array([5, 4, 3, 2, 1, 7, 6]) / 10
    assert list(rules.draw_in_turn(labels, standings, count)) == expected
