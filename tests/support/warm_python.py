"""Runs a Python command line in a fork of a server that has already imported what it needs.

Importing is most of what a tiny pytest session, an xdist worker or a gateway costs. A fork is still
a process of its own, with its own environment, folder and descriptors, so nothing carries over from
one test to the next. It is no child of its caller's, so tests that send signals start cold.

As a script, this file stands in for the fork: it ends as the fork does, and the fork ends with it.
It imports little, since it starts often.
"""

import marshal
import os
import socket
import sys

_MAX_DESCRIPTORS = 16


def call(address, args, descriptors, folder, environment, patience=None):
    """The exit code. ``descriptors`` maps each number that the fork is to have to one of ours."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        socket.send_fds(line, [b"."], list(descriptors.values()))
        line.sendall(marshal.dumps((args, list(descriptors), str(folder), dict(environment))))
        line.settimeout(patience)
        return int(line.recv(16))


def serve(listener):
    """Until standard input ends."""
    import select
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([0, listener], [], [])[0]:
        with listener.accept()[0] as line:
            if os.fork() == 0:
                try:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _attend(line)
                finally:
                    os._exit(0)


def _attend(line):
    import threading
    from contextlib import suppress

    def kill_once_the_caller_has_gone():
        try:
            line.recv(1)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(fork, 9)

    received = socket.recv_fds(line, 1, _MAX_DESCRIPTORS)[1]
    with line.makefile("rb") as request:
        args, numbers, folder, environment = marshal.load(request)
    if (fork := os.fork()) == 0:
        os.setsid()
        line.close()
        _renumber(received, numbers)
        os._exit(_run(args, folder, environment))
    for descriptor in received:
        os.close(descriptor)
    threading.Thread(target=kill_once_the_caller_has_gone, daemon=True).start()
    line.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))


def _renumber(descriptors, numbers):
    import fcntl

    out_of_the_way = [fcntl.fcntl(it, fcntl.F_DUPFD, max(numbers) + 1) for it in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _run(args, folder, environment):
    import atexit
    import runpy
    import tempfile

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    search = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [*([] if args[0] == "-P" else [os.getcwd()]), *search]
    while args[0] not in ("-m", "-c"):
        args.pop(0)
    mode, program, *sys.argv[1:] = args
    try:
        if mode == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(program, {"__name__": "__main__"})
    except SystemExit as ending:
        return int(ending.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        atexit._run_exitfuncs()
    return 0


if __name__ == "__main__":
    address, passed, *args = sys.argv[1:]
    inherited = {number: number for number in (0, 1, 2, *map(int, passed.split()))}
    code = call(address, args, inherited, os.getcwd(), os.environ)
    if code < 0:
        os.kill(os.getpid(), -code)
    os._exit(code)
