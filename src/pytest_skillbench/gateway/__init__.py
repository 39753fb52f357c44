"""The server on loopback through which a scanner's model calls pass.

It runs in a process of its own. ``keeper`` starts it, a worker talks to it through ``lane``, and
``protocol`` holds what they say. Only the other modules, which run inside it, import aiohttp.
"""
