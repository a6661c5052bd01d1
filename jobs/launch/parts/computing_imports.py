"""What the learner and the engines import beyond `ROLLOUT_MODULES`. Only their fork server imports this module."""

from clawtree.proxy.hidden_imports import hidden_module

with hidden_module("scipy"):  # transformers would import it, for the losses of object detection.
    import transformers.modeling_utils  # noqa: F401

import clawtree.actors.engine.build
import clawtree.actors.learner.learner  # noqa: F401
