"""Layers that carry a state from token to token: Gated DeltaNet, Mamba2 and short convolutions."""
