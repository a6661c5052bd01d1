"""The model that is trained: loading, sharding, adapters and its files."""
