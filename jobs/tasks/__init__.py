"""The jobs of `clawtree tasks`: listing, auditing, trying, scoring again and calibrating."""
