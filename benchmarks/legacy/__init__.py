"""Peers with no build for the current Python. They run in a subprocess, in an environment of their own.

`make bench` creates that environment from `requirements.txt`. `client` sends calls to `worker`, which times
them there, so that passing the data does not count against the peer.
"""
