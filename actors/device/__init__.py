"""Phones, browsers and desktops behind one protocol, and the pool that lends them. Internal."""
