"""GUI task sets: mock apps, MiniWoB, the desktop, phone tasks and the online benchmarks. Internal."""
