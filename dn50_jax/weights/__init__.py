"""The file format, PyTorch checkpoints, and published and bundled weights."""
