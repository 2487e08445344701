"""The Denoiser, with its tiling and self-ensemble, and scoring."""
