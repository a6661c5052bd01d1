"""Android phones and emulators."""
