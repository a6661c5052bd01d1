"""Telling from a task's tests whether they need real users, with permissions that hold between them.

Only the tests' own text decides, so that no agent can turn its attempt into a fault. Doubt counts as a need, since a
task that is left out costs less than one whose right answers score 0.
"""

import re

from clawtree.core.sandboxing import Files

_MAX_BYTES = 1 << 20
_SCRIPTS = (".sh", ".bash", ".bats", ".py")
_COMMENT_LINE = re.compile(rb"^[ \t]*#.*", re.MULTILINE)
_COMMAND_START = rb"""(?:^|[;&|(!{`"']|\b(?:if|then|do|else|sudo|exec) )[ \t]*(?:/usr)?(?:/s?bin/)?"""
_GAP = rb"""["', ]+"""
"""What lies between two arguments, in a shell's line or in a Python list."""
_OTHER_USER = rb"(?!postgres\b|mysql\b|root\b)[\w${]"
"""The start of a user's name. Tests become those three to gain rights, and not to be denied any."""
_USER_CHANGES = [
    rb"%b(?:su|runuser|gosu|su-exec)%b(?:-[\w-]*%b)*+%b" % (_COMMAND_START, _GAP, _GAP, _OTHER_USER),
    rb"\bsudo%b(?:-\w+%b)*(?:-[A-Za-z]*u%b|--user[= ])%b" % (_GAP, _GAP, _GAP, _OTHER_USER),
    rb"""\b(?:run|Popen|call|check_output|check_call)\([^()]{0,300}\buser=["']?+%b""" % _OTHER_USER,
    rb"\bsetpriv\b|\bchroot --userspec|\bos\.set(?:e|re|res)?[ug]id\b",
]
_NEEDS = {
    "use ACLs": re.compile(rb"\b[gs]etfacl\b|\bposix1e\b|posix_acl"),
    "act as another user": re.compile(b"|".join(_USER_CHANGES), re.MULTILINE),
    "expect a permission to be denied": re.compile(
        rb"[rR]aises\(\(?PermissionError|\bEACCES\b|[Pp]ermission denied|not os\.access\([^\n]*[RW]_OK"
        rb"|(?:\[|\btest) ! -[rw] |! (?:\[+|test) -[rw] "
    ),
    "look at who owns a file": re.compile(
        rb"\.st_[ug]id\b|\.owner\(\)|\bstat\b[^\n]{0,40}%[UGug]\b|\bfind\b[^\n]* -(?:user|group|uid|gid) "
    ),
}


def why_real_users(tests: Files) -> str | None:
    """Return what some tests do that needs real users, such as `use ACLs`, if anything."""
    scripts = [file.data[:_MAX_BYTES] for name, file in tests.items() if file and _is_script(name, file.data)]
    text = _COMMENT_LINE.sub(b"", b"\n".join(scripts))
    return next((need for need, pattern in _NEEDS.items() if pattern.search(text)), None)


def _is_script(name: str, content: bytes) -> bool:
    return name.endswith(_SCRIPTS) or content.startswith(b"#!")
