"""The embedded engine's entry in the table of engines."""

from clawtree.actors.engine.kinds import EngineKind
from clawtree.actors.engine.protocol import Engine, EngineSpec


def _build(spec: EngineSpec) -> Engine:
    from clawtree.actors.engine.embedded.engine import EmbeddedEngine

    return EmbeddedEngine(
        spec.model,
        spec.settings,
        dtype=spec.compute.dtype,
        device=spec.compute.device,
        threads=spec.compute.threads(),
        trained=spec.role.trained,
        colocated=spec.role.colocation is not None,
    )


KIND = EngineKind(build=_build, usual_concurrency=2, needs_close=False)
