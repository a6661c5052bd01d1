from collections import Counter

from clawtree.actors.buffer.buffer import BufferStatus
from clawtree.jobs.reporting.crash_notices import CrashNotices


def test_a_crash_is_shown_at_once_with_its_traceback_and_again_as_they_double(caplog):
    notices = CrashNotices()
    notices.show(BufferStatus(scored=1))
    for count in range(1, 8):
        notices.show(
            BufferStatus(scored=10, crashes=Counter(checker=count), last_crash="checker, on task t:\nKeyError")
        )
    assert [message.split()[0] for message in caplog.messages[::2]] == ["1", "2", "4"]
    assert caplog.messages[1] == "  KeyError"
