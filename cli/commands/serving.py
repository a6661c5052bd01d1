"""The commands for agents that Clawtree does not launch: `serve` and `client`."""

import os
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from clawtree.actors.runtime.listening import bind
from clawtree.cli.arguments import SettingsArgs, settings_from
from clawtree.core.errors import InputError, require


def serve(args: SettingsArgs = None) -> None:
    """Serve a model to your own agent, and record every call.

    It serves model=NAME on port=N until Ctrl-C, by the OpenAI, Anthropic and Gemini APIs. Clients send as their key
    the secret that you choose in CLAWTREE_API_KEY. GET /health says when it is ready.

    \b
    Example:
      CLAWTREE_API_KEY=secret clawtree serve port=8000
    """
    from clawtree.jobs.plan.plan import prepare

    settings = settings_from(args)
    key = os.environ.get("CLAWTREE_API_KEY", "").strip()
    require(key, "CLAWTREE_API_KEY is not set; export a secret of your choice, which clients then send as their key")
    admin_key = os.environ.get("CLAWTREE_ADMIN_KEY", "").strip()
    require(admin_key != key, "CLAWTREE_ADMIN_KEY equals CLAWTREE_API_KEY, so agents could set rewards; choose another")
    require(settings.proxy.replicas in (None, 1), "`serve` has one port, and so one replica; leave proxy.replicas out")
    with bind(settings.host, settings.port) as listener, prepare("serve", settings) as plan:
        from clawtree.jobs.serving import run_server

        run_server(plan, listener, key, admin_key)


def client(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Your agent's folder.")] = Path("."),
) -> None:
    """Write the Python client for your own agent.

    It is one file, clawtree_client.py, that needs only the standard library. It opens and rewards the rollouts of
    `serve`, and of `train`, `eval` and `collect` with harness=external.

    \b
    Example:
      clawtree client my-agent
    """
    target = folder / "clawtree_client.py"
    try:
        target.write_bytes(resources.files("clawtree.proxy.outside").joinpath("client.py").read_bytes())
    except OSError as error:
        raise InputError(f"{target} cannot be written ({error.strerror}); give a folder that exists") from None
    print(target)
