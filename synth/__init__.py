"""Task synthesis: a model writes tasks, and those that pass the audit are kept. Internal.

A generator turns its material (personas, skills or static tasks) into specs. `runner.py` takes many specs at once
through `pipeline.py`, which has the model draft each task, audits it and asks for repairs. `journal.py` records every
paid step, so that a killed run resumes. `apps/` does the same for mock apps.
"""
