import pytest

from clawtree.bench.audit.permissions import why_real_users
from clawtree.core.sandboxing import File


def why(text, name="test_outputs.py"):
    return why_real_users({name: File(text.encode()), "data": None})


@pytest.mark.parametrize(
    "text",
    [
        "getfacl -p /srv",
        "su bob -c 'cat /secret' && exit 1",
        "if su - $user -c 'touch /srv/a'; then exit 1; fi",
        "runuser -u bob -- cat /secret",
        'run(["sudo", "-n", "-u", "bob", "cat", "/secret"])',
        'run(["/bin/su", "-", user, "-c", command])',
        'sh(f"su {user} -c ls")',
        "sudo --user=bob ls",
        'subprocess.run(["cat", "/secret"], user="bob")',
        "os.seteuid(1000)",
        "with pytest.raises(PermissionError):",
        'assert "Permission denied" in result.stderr',
        'assert not os.access("/secret", os.R_OK)',
        "[[ ! -w /etc/app ]]",
        'assert os.stat("/srv/a").st_uid == 1000',
        "[ $(stat -c '%U' /srv/a) = bob ]",
    ],
)
def test_tests_of_permissions_and_owners_need_real_users(text):
    assert why(text)


@pytest.mark.parametrize(
    "text",
    [
        "su - postgres -c psql",
        'run(["sudo", "-u", "postgres", "psql"])',
        "sudo apt-get install -y curl",
        "# su bob -c ls",
        'psycopg2.connect(user="bob")',
        'days = ["mo", "su"]',
        "assert os.access(script, os.X_OK)",
        "assert os.stat(key).st_mode & 0o777 == 0o600",
        "except PermissionError:",
    ],
)
def test_other_tests_do_not(text):
    assert not why(text)


def test_only_scripts_are_read():
    assert not why("Permission denied", "access.log")
    assert why("#!/bin/sh\nsu bob -c ls", "helper")
