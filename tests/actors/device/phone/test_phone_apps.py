import pytest

from clawtree.actors.device.phone.apps import installed_app, ios_app
from clawtree.actors.device.refusals import Refused

INSTALLED = ["com.tencent.mm", "com.google.android.keep", "com.spotify.music", "com.a.reader", "org.b.reader"]


@pytest.mark.parametrize(
    ("name", "app"),
    [("微信", 0), ("WeChat", 0), ("Google Keep", 1), ("Spotify", 2), ("com.A.reader", 3)],
)
def test_an_app_is_found_by_its_name_or_id(name, app):
    assert installed_app(name, INSTALLED) == INSTALLED[app]


@pytest.mark.parametrize(("name", "message"), [("Reader", "one of: com.a.reader, org"), ("Android", "no"), ("", "no")])
def test_no_app_is_guessed(name, message):
    with pytest.raises(Refused, match=message):
        installed_app(name, INSTALLED)


def test_ios_has_ids_of_its_own():
    assert [ios_app(name) for name in ("Settings", "wechat")] == ["com.apple.Preferences", "com.tencent.xin"]
