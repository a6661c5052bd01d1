"""MacAgentBench types with this package."""

from pyautogui import write  # noqa: F401
