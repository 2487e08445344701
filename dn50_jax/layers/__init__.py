"""What networks share: convolutions, norms, attention and the selective scan."""
