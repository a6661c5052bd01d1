"""Images: pulled, unpacked and built without a daemon, and kept in a cache that every kind of sandbox shares."""
