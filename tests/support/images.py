"""Opening the image cache of either kind of sandbox, and looking into its images."""

from dataclasses import replace

from clawtree.actors.sandbox.images.provider import Images
from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.kinds import load_kind
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.sandboxing import Command, Environment, File


def settings_for(kind, folder, **images):
    return SandboxSettings(name=kind, network_allow=["127.0.0.1"], images=ImageSettings(folder=str(folder), **images))


def images_for(settings):
    if settings.name == "docker":
        from clawtree.actors.sandbox.docker.daemon import Daemon
        from clawtree.actors.sandbox.docker.images import DockerStore

        return Images(DockerStore(Daemon(), settings), settings)
    from clawtree.actors.sandbox.images.layer_store import LayerStore

    return Images(LayerStore(settings), settings)


def built(dockerfile, files=None, **fields):
    """Return an environment that is built. `files` maps each name in its context to a text, a `File` or `None`."""
    files = {"Dockerfile": dockerfile, **(files or {})}
    context = {name: File(file.encode()) if isinstance(file, str) else file for name, file in files.items()}
    return Environment(build=context, **fields)


async def printed(settings, environment, script):
    """Return what a script prints as root in a live container on an environment's image."""
    sandboxes = load_kind(settings.name).open(settings, ())
    try:
        sandbox_id = await sandboxes.create("/workspace", {}, replace(environment, whole_root=True))
        result = await sandboxes.run(sandbox_id, Command(["bash", "-ec", script], user="0", timeout_s=60))
    finally:
        await sandboxes.close()
    assert result.code == 0, result.stderr
    return result.stdout
