"""A virtual machine with cgroup v2 and systemd, emulated by QEMU. It has no network, and reads the host's files."""

import base64
import select
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from clawtree.core.storage.disk import locked

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[2]
PARTS = Path(sys.prefix, "guest")
USER = "ada"
UID = 4321
ANSWER_TIMEOUT_S = 600
_MODULES = (
    "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p "
    "overlay"
)


class Guest:
    def __init__(self, qemu, console):
        self._qemu = qemu
        self._console = console
        assert self._answer() == b"ready"

    def run(self, script):
        """Run a shell script as root, in a service that has no delegation, and return its output."""
        self._qemu.stdin.write(base64.b64encode(script.encode()) + b"\n")
        self._qemu.stdin.flush()
        code, *streams = self._answer().split(b" ")
        stdout, stderr = (base64.b64decode(stream).decode() for stream in streams)
        assert code == b"0", f"{script}\n{stdout}\n{stderr}"
        return stdout

    def _answer(self):
        answered = select.select([self._qemu.stdout], [], [], ANSWER_TIMEOUT_S)[0]
        line = self._qemu.stdout.readline() if answered else b""
        assert line, self._console.read_text(errors="replace")[-4000:]
        return line.removesuffix(b"\n")


@contextmanager
def running_guest(folder):
    """The first use downloads its parts."""
    with locked(PARTS):
        if not (PARTS / "installed").exists():
            subprocess.run(["bash", HERE / "unpack.sh", PARTS], check=True, timeout=600)
    usr = PARTS / "qemu/usr"
    console = folder / "console"
    argv = ["setpriv", "--pdeathsig", "KILL", usr / "bin/qemu-system-x86_64", "-accel", "tcg", "-m", "1024"]
    argv += ["-cpu", "max,-avx2,-avx,-la57", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
    argv += ["-L", usr / "share/qemu", "-L", usr / "share/seabios", "-serial", f"file:{console}", "-serial", "stdio"]
    argv += ["-kernel", next(PARTS.glob("kernel/boot/vmlinuz-*")), "-initrd", _initramfs(folder)]
    argv += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off apparmor=0"]
    for tag, path in {"host": "/", "packages": PARTS / "root"}.items():
        argv += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,readonly=on,multidevs=remap"]
    libraries = usr / "lib/x86_64-linux-gnu"
    env = {"PATH": "/usr/bin", "LD_LIBRARY_PATH": str(libraries), "QEMU_MODULE_DIR": str(libraries / "qemu")}
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        try:
            yield Guest(qemu, console)
        finally:
            qemu.kill()


def _initramfs(folder):
    root = folder / "initramfs"
    (root / "modules").mkdir(parents=True)
    busybox = shutil.copy(PARTS / "qemu/usr/bin/busybox", root)
    shutil.copy(HERE / "init.sh", root / "init")
    (root / "init").chmod(0o755)
    for order, name in enumerate(_MODULES.split()):
        shutil.copy(next(PARTS.glob(f"kernel/**/{name}.ko")), root / f"modules/{order:02}.ko")
    needed = [CHECKOUT / "tests", Path(sys.executable), Path(sys.executable).resolve()]
    (root / "searchable").write_text("".join(f"{parent}\n" for path in needed for parent in path.parents))
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = folder / "initramfs.cpio"
    archive.write_bytes(subprocess.check_output([busybox, "cpio", "-o", "-H", "newc"], input=names.encode(), cwd=root))
    return archive
