"""The modules that a run's actors import, which Clawtree's own Ray imports once for all (actors/runtime/forking/).

None may start a thread or open a connection as it is imported. What one draws at random then, all actors share.
"""

ROLLOUT_MODULES = (
    "clawtree.proxy.server.deployment",
    "clawtree.jobs.launch.builders",
    "clawtree.jobs.rollout_kinds.sandbox_workers",
    # The proxy and the computing actors would each import these with transformers.
    "httpcore2",
    "huggingface_hub.hf_api",
    "jinja2",
)
"""What the buffer, the proxy and the rollout workers need, which includes neither PyTorch nor transformers."""
COMPUTING_MODULES = ("clawtree.jobs.launch.parts.computing_imports",)
"""What the learner and the engines need beyond that."""
