"""All that one GPU can show, on random weights, with no network and no Ray: `python -m perf.gpu`."""
