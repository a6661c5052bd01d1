"""Chromium as a device, with offline pages."""
