import pytest

from clawtree.bench.scoring.verifier import Scoring
from clawtree.core.errors import InputError
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.plan import Plan


def test_only_training_needs_the_file_of_a_users_algorithm(tmp_path):
    def records_anchors(job, algorithm):
        settings = load_settings(None, [f"algorithm={algorithm}"])
        plan = Plan(JOBS[job], settings, RunFolder(tmp_path, job), "model", 256, None, None, None, Scoring())
        return plan.records_anchors

    assert records_anchors("train", "gigpo")
    assert not records_anchors("train", "grpo")
    assert not records_anchors("eval", f"{tmp_path}/gone.py:mine")
    with pytest.raises(InputError, match="gone"):
        records_anchors("train", f"{tmp_path}/gone.py:mine")
