"""An evaluation as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from dn50_jax.images import Picture, encode
from dn50_jax.inference.evaluation import Benchmark, Outcome


def render_report(benchmark: Benchmark, outcomes: Sequence[Outcome]) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["data_uri"] = _data_uri
    rows = list(zip(*(outcome.scores for outcome in outcomes), strict=True))
    template = environment.get_template("report.html")
    return template.render(benchmark=benchmark, outcomes=outcomes, rows=rows).encode(
        errors="replace"
    )


def _data_uri(pixels: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(encode(Picture(pixels), ".png")).decode()
