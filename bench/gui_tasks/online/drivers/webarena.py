"""WebArena's log-in and its evaluators. The page that they inspect is Clawtree's, reached by requests back."""

import json
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote


class Driver:
    """WebArena's own code, for a browser that Clawtree runs."""

    def __init__(self, address: str, settle_s: float, ask: Any) -> None:
        self._ask = ask

    def log_in(self, state: str) -> Any:
        """Log in to the sites in a name such as `./.auth/gitlab.reddit_state.json`, and return Playwright's storage
        state.
        """
        login = import_module("browser_env.auto_login")
        with tempfile.TemporaryDirectory(prefix="clawtree-webarena-") as folder:
            login.renew_comb(login.get_site_comb_from_filepath(state), auth_folder=folder)
            return json.loads((Path(folder) / Path(state).name).read_bytes())

    def score(self, task: dict[str, Any], answer: str) -> dict[str, Any]:
        sessions = import_module("playwright.sync_api").CDPSession
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(task, file)
            file.flush()
            evaluator = import_module("evaluation_harness.evaluators").evaluator_router(file.name)
            stop = import_module("browser_env.actions").create_stop_action(answer)
            # No evaluator uses the session, but each checks its type.
            return {"score": evaluator([stop], file.name, self._page(), sessions.__new__(sessions))}

    def close(self) -> None:
        pass

    def _page(self) -> Any:
        """Return a stand-in for a Playwright page, which forwards each call to Clawtree's browser."""
        ask = self._ask

        def url(_: object) -> str:
            """Return the URL, escaped: the agent chose it, and the evaluator pastes it into a call of `eval`."""
            return quote(ask("url"), safe="%/:?#[]@!$&()*+,;=|^{}`")

        members = {
            "__init__": lambda _: None,
            "url": property(url),
            "goto": lambda _, url: ask("goto", url=url),
            "content": lambda _: ask("content"),
            "evaluate": lambda _, script: ask("evaluate", expression=script),
        }
        return type("RemotePage", (import_module("evaluation_harness.helper_functions").PseudoPage,), members)()
