"""Parsers of the commands' standard output."""

import json
import re


def parse_accuracy(stdout):
    """Return the cross-validated percentage that `train` printed in `stdout`."""
    return float(re.search(r"Cross-validated accuracy: ([\d.]+)%", stdout)[1])


def parse_result(stdout):
    """Return the only element of "results" in the `stdout` of `evaluate --json`."""
    (result,) = json.loads(stdout)["results"]
    return result


def parse_json_lines(stdout):
    """Return the record on each line of `stdout`."""
    return [json.loads(line) for line in stdout.splitlines()]


def split_rows(stdout):
    """Return the words of each line of `stdout`."""
    return [line.split() for line in stdout.splitlines()]
