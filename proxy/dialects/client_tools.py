"""The tools that a vendor defines and its clients run. Their requests carry no schema, so one is written here."""

from clawtree.core.records.messages import Tool
from clawtree.proxy.dialects.fields import Json


def _tool(name: str, description: str, required: list[str], **properties: Json) -> Tool:
    return Tool(name, description, {"type": "object", "properties": properties, "required": required})


def _field(kind: str, description: str, **more: object) -> Json:
    return {"type": kind, "description": description, **more}


_STRINGS = {"type": "string"}
_TIMEOUT = _field("integer", "The time limit, in milliseconds.")
_FILE_EDITS = {
    "path": _field("string", "The file or folder."),
    "view_range": _field(
        "array", "For view: the first and last line, from 1. -1 is the end.", items={"type": "integer"}
    ),
    "file_text": _field("string", "For create: the whole text of the file."),
    "old_str": _field("string", "For str_replace: the text to replace. It must occur exactly once."),
    "new_str": _field("string", "For str_replace: the text to put in its place."),
    "insert_line": _field("integer", "For insert: the line after which to insert. 0 is the start of the file."),
}
_INSERT_TEXT = _field("string", "For insert: the text to insert.")


def _editor(*more_commands: str, **changed: Json) -> Tool:
    commands = ["view", "create", "str_replace", "insert", *more_commands]
    return _tool(
        "editor",
        "View a file or a folder, create a file, or edit one.",
        ["command", "path"],
        command=_field("string", "What to do.", enum=commands),
        **(_FILE_EDITS | changed),
    )


_BASH = _tool(
    "bash",
    "Run a command in a bash session, which keeps its folder and variables between calls.",
    ["command"],
    command=_field("string", "The command line."),
    restart=_field("boolean", "Start a new session, and run nothing."),
)
_NEW_STR_INSERTS = _field("string", "For str_replace: the text to put in its place. For insert: the text to insert.")
_MEMORY = _tool(
    "memory",
    "Keep notes between conversations, as files under /memories. Look there before you start a task.",
    ["command"],
    command=_field("string", "What to do.", enum=["view", "create", "str_replace", "insert", "delete", "rename"]),
    **_FILE_EDITS,
    insert_text=_INSERT_TEXT,
    old_path=_field("string", "For rename: the present path."),
    new_path=_field("string", "For rename: the new path."),
)

ANTHROPIC_TOOLS = {
    "bash_20241022": _BASH,
    "bash_20250124": _BASH,
    "text_editor_20241022": _editor("undo_edit", new_str=_NEW_STR_INSERTS),
    "text_editor_20250124": _editor("undo_edit", new_str=_NEW_STR_INSERTS),
    "text_editor_20250429": _editor(new_str=_NEW_STR_INSERTS),
    "text_editor_20250728": _editor(insert_text=_INSERT_TEXT),
    "memory_20250818": _MEMORY,
}
"""Anthropic's tools by type. The request gives each its name."""

OPENAI_TOOLS = {
    "shell": _tool(
        "shell",
        "Run shell commands, one after the other, and get the output and exit code of each.",
        ["commands"],
        commands=_field("array", "The command lines.", items=_STRINGS),
        timeout_ms=_TIMEOUT,
        max_output_length=_field("integer", "The most characters of output to return."),
    ),
    "local_shell": _tool(
        "local_shell",
        "Run a program, and get its output.",
        ["command"],
        command=_field("array", 'The program and its arguments, such as ["bash", "-c", "ls"].', items=_STRINGS),
        env=_field("object", "Environment variables to set.", additionalProperties=_STRINGS),
        working_directory=_field("string", "The folder to run it in."),
        timeout_ms=_TIMEOUT,
    ),
    "apply_patch": _tool(
        "apply_patch",
        "Create, change or delete one file.",
        ["type", "path"],
        type=_field("string", "What to do.", enum=["create_file", "update_file", "delete_file"]),
        path=_field("string", "The file."),
        diff=_field(
            "string",
            "For create_file: every line of the file, each behind a +. For update_file: hunks that each open with a "
            "line @@, followed by lines behind a space (kept), a - (removed) or a + (added).",
        ),
    ),
}
"""OpenAI's tools by type, which is also the name that the model sees."""
