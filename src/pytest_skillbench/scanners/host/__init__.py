"""Runs in the scanner's own interpreter: Python 3.9 or later, and the standard library only.

    owner --- guard --- server --- whatever the scanner starts

The server holds the warm scanner. The guard runs none of the scanner's code, so it can always
end the server and all its descendants, which it does when the owner hangs up or dies.
Imports here are relative, because that interpreter may not have this project installed.
"""
