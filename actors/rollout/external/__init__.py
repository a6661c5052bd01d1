"""The buffers and routes for agents that connect to a port: under `harness=external`, and under `serve`."""
