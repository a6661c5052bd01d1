from clawtree.actors.sandbox.docker.archives import pack, unpack
from clawtree.core.sandboxing import File


def test_files_come_back_from_an_archive_that_arrives_in_pieces():
    files = {"b": File(b"12", True), "d": None, "d/c": File(b"123"), "link": File(b"/etc", link=True)}
    data = pack(files)
    chunks = (data[start : start + 700] for start in range(0, len(data), 700))
    assert unpack(chunks, "/app") == {f"/app/{name}": file for name, file in files.items()}
