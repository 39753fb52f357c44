"""The server on loopback through which a scanner's model calls pass.

It runs in a process of its own. ``client`` starts it and talks to it, and ``protocol`` holds what
they say. The other modules run inside it, and only they import aiohttp. A call goes from
``answering`` to a ``recording``, or through ``forwarding`` to ``upstream``, and into a ``ledger``.
"""
