"""Codecs between each API's JSON and Clawtree's one message type. Internal."""
