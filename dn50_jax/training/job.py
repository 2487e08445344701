"""What all the runs of a recipe share."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

from jax.sharding import Mesh

from dn50_jax.data.reader import Reader
from dn50_jax.data.sources import Catalog
from dn50_jax.models import Config, Network, configure
from dn50_jax.recipe import Model, Recipe, Run
from dn50_jax.training.growth import grown
from dn50_jax.training.step import Stepper
from dn50_jax.training.stopping import Stopped
from dn50_jax.training.workdir import FINAL_NAME, run_folder
from dn50_jax.weights.file_format import Trained
from dn50_jax.weights.loading import load_weights
from dn50_jax.weights.state_dict import with_config


def config_of(model: Model) -> Config:
    return configure(model.architecture, model.preset, model.sizes)


@dataclasses.dataclass(frozen=True)
class Job:
    recipe: Recipe
    catalog: Catalog
    workdir: Path
    mesh: Mesh
    # Every host must ask equally often, and then all get the same answers.
    must_stop: Callable[[], bool]
    steppers: Mapping[str, Stepper] = dataclasses.field(default_factory=dict)
    reader: Reader = dataclasses.field(default_factory=Reader)

    def stop_if_asked(self) -> None:
        """For the work between runs, which has nothing to save."""
        if self.must_stop():
            raise Stopped("stopped between runs")

    def folder(self, run_name: str) -> Path:
        return run_folder(self.workdir, run_name)

    def final_weights(self, run_name: str) -> Path:
        return self.folder(run_name) / FINAL_NAME

    def seed(self, run: Run) -> int:
        return zlib.crc32(f"{self.recipe.seed} {run.name}".encode())

    def load(self, name: str) -> Trained:
        """The result of a run, or weights from elsewhere."""
        is_run = any(run.name == name for run in self.recipe.runs)
        source = self.final_weights(name) if is_run else self.recipe.weights_of(name)
        return load_weights(source).only(name)

    def config(self, run: Run) -> Config:
        return config_of(run.model) if run.model else self.load(f"{run.start}").network.config

    def starting_network(self, run: Run) -> Network:
        config = self.config(run)
        if run.start is None:
            network = config.build(self.seed(run))
        elif run.grow:
            network = grown(self.load(run.start).network, config, self.seed(run))
        else:
            network = with_config(self.load(run.start).network, config)
        for attribute, name in run.parts.items():
            part = getattr(network, attribute)
            setattr(network, attribute, with_config(self.load(name).network, part.config))
        return network
