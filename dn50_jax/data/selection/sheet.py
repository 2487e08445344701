"""A contact sheet of what was kept and dropped, as one self-contained HTML page."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from dn50_jax.data.selection.outcome import Fate, Outcome, Verdict
from dn50_jax.data.selection.survey import read_each
from dn50_jax.recipe import Selection

SHOWN_KEPT, SHOWN_DROPPED = 60, 12
THUMBNAIL = 240, 240


def render_sheet(outcome: Outcome, settings: Selection) -> bytes:
    sections = []
    for fate in Fate:
        if verdicts := outcome.with_fate(fate):
            shown = _spread(verdicts, SHOWN_KEPT if fate is Fate.KEPT else SHOWN_DROPPED)
            images = {} if fate is Fate.UNREADABLE else dict(enumerate(v.image for v in shown))
            thumbnails = dict(read_each(images, _thumbnail))
            figures = [(verdict, thumbnails.get(index)) for index, verdict in enumerate(shown)]
            sections.append((fate, len(verdicts), figures))
    source = Path(__file__).with_suffix(".html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(outcome=outcome, settings=settings, sections=sections)
    return page.encode(errors="replace")


def _spread(verdicts: list[Verdict], count: int) -> list[Verdict]:
    """An evenly spaced sample of the verdicts, sorted by cluster and then from best to worst."""
    ordered = sorted(verdicts, key=lambda verdict: (verdict.cluster or 0, verdict.standing))
    places = np.linspace(0, len(ordered) - 1, min(count, len(ordered)))
    return [ordered[round(place)] for place in places]


def _thumbnail(rgb: np.ndarray) -> str:
    picture, file = Image.fromarray(rgb), io.BytesIO()
    picture.thumbnail(THUMBNAIL)
    picture.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
