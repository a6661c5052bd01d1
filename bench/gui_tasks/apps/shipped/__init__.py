"""The mock apps that Clawtree ships. Each is `NAME.html`, with its tasks in `NAME.py`."""
