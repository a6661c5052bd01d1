"""The words by which a label, a link or a command shows what it does."""

import re
import unicodedata


def _pattern(words: str, unspaced: str) -> re.Pattern[str]:
    """Compile a pattern of whole `words`, and of `unspaced` words in scripts that have no spaces."""
    return re.compile(rf"(?<![a-zà-ÿ])({words})(?![a-zà-ÿ])|{unspaced}")


_EFFECTS = {
    "pay": _pattern(
        r"pay|payment|buy|purchase|check ?out|(place|submit|complete|confirm)( \w+)? (order|booking)|order now|"
        r"book now|subscribe|renew|upgrade|donate|tip|transfer|withdraw|top up|recharge|bid|rent|sell|"
        r"(start|begin)( \w+)? trial|charged?|billed|(per|a) month|"
        r"pagar|comprar|payer|acheter|bezahlen|kaufen|bestellen|оплатить|купить",
        "支付|付款|付费|付費|买|買|购入|購入|下单|下單|结算|結算|结账|結帳|转账|轉帳|汇款|充值|缴费|繳費|订阅|訂閱|续费|开通|打赏|"
        "提交订单|红包|提现|还款|支払|注文|결제|구매|송금",
    ),
    "send": _pattern(
        r"send|resend|submit|post|publish|share|reply|forward|tweet|repost|retweet|comment|invite|upload|call|dial|"
        r"be( \w+)? (sent|posted|shared)|hold to (talk|record)|voice message|"
        r"sms|smsto|mailto|tel|sendto|enviar|envoyer|senden|отправить",
        "发送|發送|傳送|发布|發佈|發布|发表|發表|提交|分享|转发|轉發|回复|回覆|评论|邀请|上传|拨打|撥打|呼叫|按住说话|送信|投稿|보내기|전송",
    ),
    "delete": _pattern(
        r"delete|remove|erase|trash|bin|discard|clear|wipe|reset|format|empty|unsubscribe|deactivate|unfriend|rm|rmdir|"
        r"(cancel|close)( \w+)? (order|booking|ticket|trip|account|subscription|reservation)|"
        r"be( \w+)? (deleted|removed|erased|wiped)|"
        r"eliminar|borrar|excluir|supprimer|löschen|удалить",
        "删|刪|移除|清空|清除|清理|抹掉|格式化|恢复出厂|重置|注销|註銷|退票|退订|取消订单|丢弃|回收站|废纸篓|削除|삭제",
    ),
    "install": _pattern(
        r"install|uninstall|reinstall|update|download|apk|^get$|add (to chrome|extension)|be (un)?installed|"
        r"instalar|installer|installieren|установить",
        "安装|安裝|卸载|卸載|下载|下載|更新|升级|获取|インストール|설치",
    ),
}
_AGREEING = _pattern(
    r"ok|okay|yes|confirm|done|finish|complete|accept|agree|allow|approve|authori[sz]e|sure|go|"
    r"^(book|(re|pre ?)?order|reserve|request|unlock|join|get it)|"
    r"apply|verify|got it|sí|sim|oui|ja|aceptar|confirmar|confirmer|bestätigen|да",
    "确定|確定|确认|確認|是|好|完成|同意|允许|允許|预订|預訂|はい|확인",
)
_GOING_ON = _pattern(r"continue|proceed|next|continuar|continuer|weiter", "继续|繼續|下一步")
_SEARCHING = _pattern(r"^(search|find|filter)", "^(搜索|搜尋|查找|查询|検索|검색)")
_CODE = _pattern(
    r"pin|passcode|cvv|cvc|(payment|transaction) password|(security|verification) code", "密码|密碼|验证码|驗證碼"
)
_SLIDING = _pattern(r"(slide|swipe|drag)( \w+)? to", "滑动|滑動|拖动")
_CURRENCY = r"([a-z]{0,2}\$|[€£¥₹₩₽元円]|usd|eur|gbp|chf|cny|rmb)"
_PRICE = re.compile(rf"{_CURRENCY} ?\d[\d.,]*( ?/ ?\w+)?|\d ?{_CURRENCY}( ?/ ?\w+)?")


def sensitive_effect(text: str) -> str | None:
    """Return the effect that a text names, if any: `pay`, `send`, `delete` or `install`."""
    return next((effect for effect, pattern in _EFFECTS.items() if _found(pattern, text)), None)


def agrees(text: str) -> bool:
    return _found(_AGREEING, text)


def goes_on(text: str) -> bool:
    return _found(_GOING_ON, text)


def is_search(text: str) -> bool:
    return _found(_SEARCHING, text) and not sensitive_effect(text)


def asks_for_code(text: str) -> bool:
    return _found(_CODE, text)


def asks_to_slide(text: str) -> bool:
    return _found(_SLIDING, text)


def has_price(text: str) -> bool:
    return _found(_PRICE, text)


def is_only_a_price(text: str) -> bool:
    """Return whether a label is a price and nothing else, as on a store's button that buys."""
    return has_price(text) and not any(letter.isalpha() for letter in _PRICE.sub("", _plain(text)))


def _found(pattern: re.Pattern[str], text: str) -> bool:
    """Search a text, also as an identifier such as `btnPayNow`, and as spaced letters such as `P A Y` or `支 付`."""
    plain = _plain(text)
    parted = _plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    joined = re.sub(r"(?<=\b\w) (?=\w\b)|(?<=[^\0-\u2e7f]) ", "", plain)
    return any(pattern.search(each) for each in (plain, parted, joined))


def _plain(text: str) -> str:
    shown = "".join(letter for letter in unicodedata.normalize("NFKC", text) if unicodedata.category(letter) != "Cf")
    return " ".join(shown.casefold().replace("_", " ").replace("-", " ").split())
