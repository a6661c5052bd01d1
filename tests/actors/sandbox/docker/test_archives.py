from clawtree.actors.sandbox.docker.archives import pack, unpack
from clawtree.core.sandboxing import File


def test_the_smallest_files_are_kept_whatever_their_order():
    kept = {"b": File(b"12", True), "d": None, "d/c": File(b"123"), "link": File(b"/etc", link=True)}
    others = {"a": File(b"1234"), "e": File(b"12345678"), "mount": None, "mount/x": File(b"")}
    data = pack({"app": None} | {f"app/{name}": file for name, file in (kept | others).items()})
    chunks = (data[start : start + 700] for start in range(0, len(data), 700))
    assert unpack(chunks, 6, ["mount"]) == (kept, ["a", "e"])
