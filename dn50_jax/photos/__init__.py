"""A few photographs for the demos. CREDITS.md says whose they are."""

from pathlib import Path

PHOTOS = Path(__file__).parent
# No training run sees this photograph, so scores on it are fair.
DEMO_PHOTO = PHOTOS / "astronaut.jpg"
