"""`python -m perf.proxy`: what a model call costs in the proxy, beside three peer gateways."""
