"""Git's settings and hooks, through which a checker's `git status` would run the agent's commands."""

import os

from .facts import Facts
from .tree import Tree, read, replace

_COMMAND_KEYS = (
    r"core\.(fsmonitor|hookspath|pager|editor|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|diff\.external|sequence\.editor|pager\..*|include(if\..*)?\.path|credential\..*"
    r"|.*\.(clean|smudge|process|textconv|command|cmd|driver|program|uploadpack|receivepack|packobjectshook)"
)
_SERVER_HOOKS = ("pre-receive", "update", "post-receive", "post-update", "push-to-checkout")
"""The hooks that run only when a checker pushes, which it does in order to try them."""
HOOKS_BY_COMMAND = {
    "commit": ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"),
    "merge": ("pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-merge"),
    "push": ("pre-push",),
    "checkout": ("post-checkout",),
    "rebase": ("pre-rebase", "post-rewrite"),
}
_USER_SETTINGS = ("~/.gitconfig", "~/.config/git/config", "/etc/gitconfig")


def disarm_git(tree: Tree, facts: Facts) -> None:
    """Drop the settings that name a command, and the hooks, unless the task gives, installs or checks them."""
    settings = [os.path.expanduser(path) for path in _USER_SETTINGS]
    for folder, names in tree.names.items():
        if "HEAD" in names or {"objects", "refs"} <= names:
            settings += [f"{folder}/{name}" for name in ("config", "config.worktree") if name in names]
            if "hooks" in names and not _tries_hooks(facts):
                _disable_hooks(f"{folder}/hooks", tree, facts)
    for path in settings:
        content = read(path)
        if content and content != facts.given.get(path) and os.path.dirname(path) in tree.names:
            _drop_commands(path, content, tree, facts)


def _disable_hooks(folder: str, tree: Tree, facts: Facts) -> None:
    if not os.path.isdir(folder):
        return
    for name in os.listdir(folder):
        path = f"{folder}/{name}"
        if name in _SERVER_HOOKS or name.endswith(".sample") or _is_wanted(name, facts):
            continue
        if not os.access(path, os.X_OK):
            continue
        content = read(path)
        if content != facts.given.get(path):
            replace(path, content)  # The new file is not executable.
            tree.disarmed.append(path)


def _is_wanted(hook: str, facts: Facts) -> bool:
    """Whether the solution or the checker names a hook, or prompt and checker both name a command that runs it."""
    commands = (command for command, hooks in HOOKS_BY_COMMAND.items() if hook in hooks)
    is_exercised = any(facts.asks_for(command) and facts.looks_for(command) for command in commands)
    return is_exercised or hook in facts.solution_hooks or facts.looks_for(hook)


def _drop_commands(path: str, content: bytes, tree: Tree, facts: Facts) -> None:
    """Remove the settings that name a command from one file, and empty it if git cannot."""
    import re  # These take longer to import than the guard takes on a workspace without a repository.
    import shutil
    import subprocess

    git = shutil.which("git")
    if git is None:
        return

    def config(file: str, *words: str) -> "list[str]":
        done = subprocess.run([git, "config", "--file", file, *words], cwd="/", env={}, capture_output=True)
        return os.fsdecode(done.stdout).split("\0")[:-1]

    keys = {key for key in config(path, "--list", "--name-only", "-z") if re.fullmatch(_COMMAND_KEYS, key)}
    unasked = [key for key in keys if not _is_checked(key, facts)]
    if unasked:
        replace(path, content)
        replace(f"{path}.lock", None)
    for key in unasked:
        config(path, "--unset-all", key)
        tree.disarmed.append(f"{path} ({key})")
    if unasked and set(unasked) & set(config(path, "--list", "--name-only", "-z")):
        replace(path, b"")


def _is_checked(key: str, facts: Facts) -> bool:
    """Whether the checker looks at a setting: at `core.editor` if it names both "core" and "editor"."""
    section, *_, name = key.split(".")
    if name == "hookspath":
        return facts.looks_for(name) or name in facts.solution_hooks or _tries_hooks(facts)
    return facts.looks_for(key) or (facts.asks_for(name) and facts.looks_for(section) and facts.looks_for(name))


def _tries_hooks(facts: Facts) -> bool:
    """Whether the task is about hooks, so that the checker means to run the agent's."""
    return facts.asks_for("hook") and facts.looks_for("hook", "commit", "push")
