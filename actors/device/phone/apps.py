"""Finding an app's id from its name. Phones list only ids, so a name must be in a table here, or be part of the id."""

import re
from collections.abc import Collection

from clawtree.actors.device.refusals import Refused

_KNOWN = {
    "settings 设置": "com.android.settings com.huawei.hmos.settings com.ohos.settings com.apple.Preferences",
    "browser safari 浏览器": "com.android.chrome com.huawei.hmos.browser com.apple.mobilesafari",
    "camera 相机": "com.android.camera2 com.google.android.GoogleCamera com.huawei.hmos.camera com.apple.camera",
    "clock 时钟": "com.google.android.deskclock com.android.deskclock com.huawei.hmos.clock com.apple.mobiletimer",
    "calendar 日历": "com.google.android.calendar com.huawei.hmos.calendar com.apple.mobilecal",
    "calculator 计算器": "com.google.android.calculator com.huawei.hmos.calculator com.apple.calculator",
    "contacts 联系人 通讯录": "com.google.android.contacts com.ohos.contacts com.apple.MobileAddressBook",
    "phone 电话": "com.google.android.dialer com.android.dialer com.apple.mobilephone",
    "messages sms 短信 信息": "com.google.android.apps.messaging com.android.mms com.ohos.mms com.apple.MobileSMS",
    "photos gallery 相册 图库": "com.google.android.apps.photos com.huawei.hmos.photos com.apple.mobileslideshow",
    "files 文件": "com.google.android.documentsui com.android.documentsui com.apple.DocumentsApp",
    "maps 地图": "com.google.android.apps.maps com.apple.Maps",
    "mail": "com.apple.mobilemail",
    "notes 备忘录": "com.apple.mobilenotes",
    "reminders": "com.apple.reminders",
    "appstore": "com.apple.AppStore",
    "playstore googleplay": "com.android.vending",
    "gmail": "com.google.android.gm",
    "wechat 微信": "com.tencent.mm com.tencent.wechat com.tencent.xin",
    "alipay 支付宝": "com.eg.android.AlipayGphone com.alipay.mobile.client com.alipay.iphoneclient",
    "淘宝": "com.taobao.taobao",
    "京东": "com.jingdong.app.mall",
    "美团": "com.sankuai.meituan",
    "amap 高德地图": "com.autonavi.minimap",
    "douyin 抖音": "com.ss.android.ugc.aweme",
    "rednote 小红书": "com.xingin.xhs",
    "12306 铁路12306": "com.MobileTicket",
}
_IDS = {name: ids.split() for names, ids in _KNOWN.items() for name in names.split()}
_IOS = ("com.apple.", "com.tencent.xin", "com.alipay.iphoneclient")
_GENERIC_PARTS = {"com", "org", "net", "android", "app", "apps", "ohos", "hmos"}


def installed_app(name: str, installed: Collection[str]) -> str:
    """Return the one installed id that a name means, by the first of four rules that matches anything."""
    key = _key(name)
    for found in (
        [app for app in installed if app.lower() == name.lower()],
        [app for app in _IDS.get(key, ()) if app in installed][:1],
        [app for app in installed if _key(app.rpartition(".")[2]) == key],
        [app for app in installed if key in _names_within(app)],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            raise Refused(f"several apps could be `{name}`; open one of: {', '.join(sorted(found)[:10])}")
    raise Refused(f"no app is known as `{name}`; give its id, or tap its icon")


def ios_app(name: str) -> str:
    """Return an iOS app's id.

    WebDriverAgent cannot list what is installed, so the name must be an id or in the table.
    """
    if re.fullmatch(r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+", name):
        return name
    return installed_app(name, [app for app in _IDS.get(_key(name), ()) if app.startswith(_IOS)])


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _names_within(app: str) -> set[str]:
    """Return the names that an id answers to: `com.google.android.keep` answers to `keep` and `googlekeep`."""
    parts = [_key(part) for part in app.split(".") if part not in _GENERIC_PARTS]
    return {"".join(parts[start:end]) for start in range(len(parts)) for end in range(start + 1, len(parts) + 1)}
