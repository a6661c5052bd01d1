import pickle

import pytest

from clawtree.core.errors import ClawtreeError
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.records import make_call, make_rollout

GROUP = [make_rollout([make_call([5, 6], [7 + score])], score=score) for score in (0, 1, 5)]


def settings_for(folder, body):
    (folder / "Mine.py").write_text(f"\ufeffdef rank(group):\r\n    return {body}\r\n")
    return AlgorithmSettings(f"{folder}/Mine.py:rank")


def test_it_gives_the_advantages_also_where_its_file_is_absent(tmp_path):
    settings = settings_for(tmp_path, "[each.score - 2 for each in group]")
    assert settings.plugin
    (tmp_path / "Mine.py").unlink()
    batch = build_batch([GROUP], pickle.loads(pickle.dumps(settings)))
    assert dict(zip(batch.forest.targets.tokens.tolist(), batch.credit.tolist(), strict=True)) == {7: -2, 8: -1, 12: 3}


@pytest.mark.parametrize("body", ["[1, 2]", "[0, 1, float('nan')]", "None", "1 / 0"])
def test_a_wrong_answer_stops_the_step(tmp_path, body):
    with pytest.raises(ClawtreeError, match=r"Mine\.py:rank"):
        build_batch([GROUP], settings_for(tmp_path, body))


def test_one_that_uses_chance_gives_every_rank_the_same(tmp_path):
    settings = settings_for(tmp_path, "[__import__('random').random() for _ in group]")
    assert build_batch([GROUP], settings).credit.tolist() == build_batch([GROUP], settings).credit.tolist()
