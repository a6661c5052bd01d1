"""The programs that make a live container's namespaces, and stay beside it.

The system's Python runs them, from version 3.8, so they import only each other and the standard library.
bubblewrap itself cannot start such a container: it maps one id, forbids setuid programs such as `sudo`, and before
version 0.10 mounts no overlay.
"""
