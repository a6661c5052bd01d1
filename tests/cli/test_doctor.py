from clawtree.actors.device.android import emulator
from clawtree.cli import doctor


def test_what_gui_tasks_lack_is_only_noted(monkeypatch, tmp_path):
    def states():
        return {check.name: check.state for check in doctor.gui_checks()}

    monkeypatch.setattr(emulator, "KVM", "/dev/null")
    assert states() == dict.fromkeys(("browser", "xvfb", "adb", "kvm"), "ok")
    monkeypatch.setattr(emulator, "KVM", str(tmp_path / "kvm"))
    for variable in ("PATH", "HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert [states()[name] for name in ("browser", "xvfb", "kvm")] == ["note"] * 3
