"""Prints text that may come from a crawl, so that it cannot steer the terminal."""

import re

import click

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def show(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def tell(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)
