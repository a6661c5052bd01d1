"""Task formats, shipped task families and the verifier. Internal."""
