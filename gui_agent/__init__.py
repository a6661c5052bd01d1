"""The GUI agent: screens in, actions out, with a profile for each family of models. Internal."""
