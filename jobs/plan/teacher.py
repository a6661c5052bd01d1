"""Checking that a teacher can score the policy's own tokens."""

import logging
from pathlib import Path

from clawtree.actors.model_files.local import fetch_model, is_quantised, vocabulary_size
from clawtree.actors.model_files.long_context import scaled_config
from clawtree.core.errors import InputError, require
from clawtree.core.records.image_layout import image_layout
from clawtree.core.storage.checkpoints import require_intact_model
from clawtree.core.storage.disk import user_path
from clawtree.jobs.plan.earlier_run import resolve_model

log = logging.getLogger(__name__)


def resolve_teacher(name: str, policy: Path, context: int) -> str:
    """Fetch `algorithm.teacher`, and return its hub name or absolute folder."""
    shown = f"algorithm.teacher={name}"
    try:
        teacher, _ = resolve_model(name)
        require_intact_model(user_path(teacher))
        folder = fetch_model(teacher)
        is_stretched = scaled_config(folder, context, name)
    except InputError as error:
        raise InputError(f"{shown}: {str(error).removeprefix('model=')}") from None
    require(not is_quantised(folder), f"{shown} is quantised; give its unquantised release")
    _require_same_tokens(shown, folder, policy)
    require(
        image_layout(policy) in (None, image_layout(folder)),
        f"{shown} does not turn an image into the same tokens as the model; give a teacher of the model's family",
    )
    if is_stretched:
        log.info("context=%d is past the teacher's limit, so its positions are stretched with YaRN", context)
    return str(folder.resolve()) if user_path(teacher).is_dir() else teacher


def _require_same_tokens(shown: str, teacher: Path, policy: Path) -> None:
    from transformers import AutoTokenizer

    remedy = "give a teacher of the model's family, or fine-tune on its rollouts with `clawtree collect` and `sft`"
    known = AutoTokenizer.from_pretrained(teacher).get_vocab()
    needed = AutoTokenizer.from_pretrained(policy).get_vocab()
    differing = [token for token, index in needed.items() if known.get(token) != index]
    if differing:
        raise InputError(
            f"{shown} has another tokenizer than the model, in which {len(differing)} tokens differ, such as "
            f"{min(differing, key=needed.__getitem__)!r}; {remedy}"
        )
    require(
        vocabulary_size(teacher) >= vocabulary_size(policy),
        f"{shown} has {vocabulary_size(teacher)} outputs, and the model can sample {vocabulary_size(policy)}; {remedy}",
    )
