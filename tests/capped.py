"""Runs a program under a cap on its memory. The `millpond` fixture caps its time."""

from conftest import COMMAND

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def capped(millpond, memory, *arguments, program=COMMAND, descriptors=256, **options):
    """`memory` is RLIMIT_DATA, which counts the heap and threads' stacks, whether they are touched or not."""
    script = f'ulimit -d {memory // KIB} && ulimit -n {descriptors} && exec "$@"'
    return millpond("-c", script, "sh", program, *arguments, program="/bin/sh", **options)
