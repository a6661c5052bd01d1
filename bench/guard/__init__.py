"""The guard that runs before each checker, against reward hacking through files that the agent left.

This folder is copied into the checker's sandbox, where it runs on the system's Python and knows nothing of Clawtree.
It removes or disarms what could steer the checker, and never gives a score itself.

For example, a checker runs `python3 check.py`, and the agent has left a `json.py` and a link to the answer key:

1. main.py starts in the checker's place, and walks the workspace (tree.py).
2. It deletes the link (links.py), and disarms git's settings (git_settings.py) and pytest's (planted.py).
3. It becomes the checker. In each Python under that, site_hook.py puts the real `json` ahead of the agent's.
4. Any program of the agent's that the checker runs is confined (children.py, bash_env.sh, confinement.py).

Two more programs look into a live container: settle.py before its agent, and survey.py before its checker.
"""
