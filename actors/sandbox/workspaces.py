from clawtree.actors.sandbox.host_sandboxes import HostSandboxes as Workspaces  # noqa: F401
