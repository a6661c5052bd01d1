"""Building an engine of any kind, in the process that will host it."""

import logging

from clawtree.actors.engine.colocation import ColocatedEngine
from clawtree.actors.engine.kinds import EngineKind, load_kind
from clawtree.actors.engine.protocol import Address, Engine, EngineRole, EngineSpec
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import Compute
from clawtree.actors.model_files.long_context import model_for_context
from clawtree.core.registry import Entry

log = logging.getLogger(__name__)


def build_engine(
    entry: Entry[EngineKind],
    model: ModelSource,
    settings: EngineSettings,
    compute: Compute,
    role: EngineRole,
    address: Address | None = None,
) -> Engine:
    """Fetch the model, size the KV cache and build the engine. `entry` is `settings.entry`, as the driver read it."""
    from clawtree.actors.engine.cache_size import cache_gb

    kind = load_kind(entry)
    folder = model_for_context(model.here(), role.context)
    settings = settings.with_cache(cache_gb(kind, folder, settings, compute, role))
    log.debug("Building %s on %s: %s, %s, cache_gb=%s", settings.name, folder, compute, role, settings.cache_gb)
    engine = kind.build(EngineSpec(folder, settings, compute, role, address))
    if role.colocation:
        return ColocatedEngine(engine, role.colocation.reply_timeout_s)
    return engine
