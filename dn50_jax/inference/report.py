"""Every picture's scores, as one self-contained HTML page or as JSON."""

import base64
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dn50_jax.images import Picture, encode
from dn50_jax.inference.evaluation import Outcome, by_benchmark
from dn50_jax.inference.tables import as_row


def render_report(outcomes: Sequence[Outcome]) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["data_uri"] = _data_uri
    template = environment.get_template("report.html")
    return template.render(groups=by_benchmark(outcomes)).encode(errors="replace")


def render_json(outcomes: Sequence[Outcome], unpaired: Sequence[Path]) -> bytes:
    """The scores as JSON. A condition at the top level is null unless all the scores share it."""
    models = [
        _finite(as_row(outcome))
        | _finite({"noisy_psnr": outcome.mean("noisy_psnr")})
        | {
            "weights": None if outcome.is_from_files else outcome.method,
            "description": outcome.conditions,
            "images": [_finite(score._asdict()) for score in outcome.scores],
        }
        for outcome in outcomes
    ]
    shared = {
        field: models[0][field] if len({model[field] for model in models}) == 1 else None
        for field in ("protocol", "sigma", "seed", "description")
    }
    summary = shared | {"models": models, "unpaired": list(map(str, unpaired))}
    return json.dumps(summary, indent=1).encode()


def _finite(values: dict[str, Any]) -> dict[str, Any]:
    """Replaces infinity, the PSNR of a perfect result, with null, since JSON has no infinity."""
    return {name: None if value == math.inf else value for name, value in values.items()}


def _data_uri(pixels: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(encode(Picture(pixels), ".png")).decode()
