"""A LangGraph agent in its own process and environment learns through `harness=external`, across a kill.

    python -m perf.outside FOLDER

The agent answers from a database on its host. Halfway, the trainer and all its processes are killed and started again,
while the agent keeps running. The same command goes on with an interrupted measurement.
"""
