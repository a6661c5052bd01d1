"""WebArena: `browser_env/auto_login.py` and `evaluation_harness/`, or the real ones."""

import json
import os
import shutil
from functools import partialmethod
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.online.modules import do_without, provide


class PseudoPage:
    pass


class CDPSession:
    pass


def renew_comb(comb, auth_folder):
    cookie = {"name": "user", "value": "MarvelsGrantMan136", "domain": urlsplit(os.environ["REDDIT"]).hostname}
    state = {"cookies": [cookie | {"path": "/"}], "origins": []}
    Path(auth_folder, f"{'.'.join(comb)}_state.json").write_text(json.dumps(state))


def reddit_get_post_url(url):
    return url


def evaluate(trajectory, config_file, page, client):
    assert isinstance(page, PseudoPage) and isinstance(client, CDPSession)
    rules = json.loads(Path(config_file).read_text())["eval"]
    passed = []
    if "string_match" in rules["eval_types"]:
        passed.append(trajectory[-1]["answer"].lower() == rules["reference_answers"]["exact_match"].lower())
    if "url_match" in rules["eval_types"]:
        passed.append(rules["reference_url"] in page.url)
    for target in rules.get("program_html", []):
        page.goto(eval(target["url"].removeprefix("func:").replace("__last_url__", page.url)))
        try:
            found = page.evaluate(f"() => {target['locator']}") if target["locator"] else page.content()
        except Exception:
            found = ""
        passed.append(all(text in found for text in target["required_contents"]["must_include"]))
    return float(all(passed))


def stand_in():
    def sites(path):
        return os.path.basename(path).rsplit("_", 1)[0].split(".")

    provide("playwright.sync_api", CDPSession=CDPSession)
    provide("browser_env.auto_login", renew_comb=renew_comb, get_site_comb_from_filepath=sites)
    provide("browser_env.actions", create_stop_action=lambda answer: {"answer": answer})
    provide("evaluation_harness.helper_functions", PseudoPage=PseudoPage)
    provide("evaluation_harness.evaluators", evaluator_router=lambda config_file: evaluate)


def real():
    from playwright.sync_api import BrowserType

    do_without("openai aiolimiter tiktoken transformers text_generation")
    BrowserType.launch = partialmethod(BrowserType.launch, executable_path=shutil.which("chromium"))
