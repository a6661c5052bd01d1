"""The builder of Dockerfiles, for every kind of sandbox."""
