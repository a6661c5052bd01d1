"""The tests. This file keeps a package named `tests`, which swesmith installs, from taking their place."""
