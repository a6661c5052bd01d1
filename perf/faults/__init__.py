"""A training run on three nodes whose parts are killed at random, and an audit of its books."""
