"""A training run on three nodes whose parts are killed, frozen and damaged at random, and an audit of its records."""
