"""The one trainer, with its objectives, losses, optimisers and checkpoints."""
