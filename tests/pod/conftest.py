import pytest

from dn50_jax.data.sources import build_catalog
from dn50_jax.training.trainer import train
from tests.helpers import photo, save
from tests.pod.recipe import recipe


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(8):
        side = "training" if number < 5 else "validation"
        save(folder / side / f"{number}.png", photo(48, 64, top=25 * number))
    return folder


@pytest.fixture(scope="package")
def data(photos):
    return [f"{photos}/training", f"validation={photos}/validation"]


@pytest.fixture(scope="package")
def undisturbed(data, tmp_path_factory):
    """The work directory of one process that met with nothing."""
    catalog = build_catalog(data, [run.data for run in recipe.runs])
    return train(recipe, catalog, tmp_path_factory.mktemp("undisturbed")).parent
