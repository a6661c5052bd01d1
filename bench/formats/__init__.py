"""Task formats, one to a file, and the detection that tells them apart."""
