"""GUI tasks, mock apps, the GUI agent and its model profiles. Internal."""
