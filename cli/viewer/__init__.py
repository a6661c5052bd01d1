"""`clawtree view`: a local web page for reading a run. Internal."""
