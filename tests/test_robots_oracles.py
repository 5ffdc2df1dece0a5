"""Our robots.txt matching against Google's conformance cases and Google's parser."""

import ast
import json
import os
import pickle
import random
import re
import subprocess

import pytest
from fastwarc.warc import ArchiveIterator, WarcRecordType

from warcfilter.agents import agent_token
from warcfilter.signals.parsers.robots import ACCESS, disallowing, parse_robots
from warcfilter.signals.parsers.rule_sets import matchable_path, matches
from warcfilter.urls import parse_url

_STRINGS = rb'(?:"(?:[^"\\]|\\.)*"\s*)+'
ASK_GOOGLE = """
import json, pickle, sys
from jwm.robotstxt.googlebot import RobotsMatcher
print(json.dumps([RobotsMatcher().OneAgentAllowedByRobots(*question) for question in pickle.load(sys.stdin.buffer)]))
"""
DIFFERENCES = [
    # RFC 9309 normalises percent-encoding on both sides. Google's cases predate it.
    ("FooBot", "http://foo.bar/foo/bar/ツ"),
    ("FooBot", "http://foo.bar/foo/bar/ツ"),
    ("FooBot", "http://foo.bar/foo/bar/baz"),
    # Google cuts a name at its first digit, so it would never match AI2Bot.
    ("AB42bot", "http://example.com/foo/bar"),
    ("AB42bot", "http://example.com/"),
    ("AB", "http://example.com/"),
    ("AB", "http://example.com/robots.txt"),
    ("XYZ123bot", "http://example.com/robots.txt"),
    ("XYZ", "http://example.com/robots.txt"),
    # A name with a space is no agent, and a policy cannot hold one. Here it is read as `Foo`.
    ("Foo Bar", "http://foo.bar/x/y"),
]


def allowed(robots, agent, url):
    if robots is None:
        return True
    [groups] = [groups for groups, agents in robots.audiences(frozenset({agent_token(agent)})).items() if agents]
    return not disallowing(robots.matching(ACCESS, groups, matchable_path(parse_url(url))))


def expectations(text):
    fields = {}
    for name, value in re.findall(rb"(\w+):\s*(" + _STRINGS + rb"|[A-Z_]+)", text):
        literals = re.findall(r'"(?:[^"\\]|\\.)*"', value.decode("latin-1"))
        fields[name] = "".join(map(ast.literal_eval, literals)).encode("latin-1")
        if name == b"expected_outcome":
            yield fields[b"robotstxt"], fields[b"useragent"].decode(), fields[b"testurl"].decode(), value == b"ALLOWED"


def test_googles_conformance_cases(data):
    cases = [case for path in data.glob("robots-spec-test/*/*.textproto") for case in expectations(path.read_bytes())]
    differences = [(a, u) for text, a, u, expected in cases if allowed(parse_robots(text), a, u) != expected]
    assert len(cases) > 300
    assert sorted(differences) == sorted(DIFFERENCES)


def test_real_files_against_googles_parser(data):
    """Its binding has no build for our Python, so another one answers."""
    if not (python := os.environ.get("WARCFILTER_ORACLE_PYTHON")):
        pytest.skip("WARCFILTER_ORACLE_PYTHON names no Python that has jwm.robotstxt")
    rng, questions, ours = random.Random(9), [], []
    with open(data / "real-robotstxt.warc.gz", "rb") as file:
        for record in ArchiveIterator(file, record_types=WarcRecordType.response):
            body = record.reader.read()
            robots = parse_robots(body)
            patterns = re.findall(rb"(?im)^(?:dis)?allow:[ \t]*([/*][!\"$-~]*)", body)
            for pattern in [b"/", *rng.sample(patterns, min(len(patterns), 4))]:
                path = pattern.decode().replace("*", rng.choice(["", "x/y"])).removesuffix("$") + rng.choice(["", "z"])
                url = "https://a.example/" + path.removeprefix("/")
                escaped = re.sub("%[0-9a-f]{2}", lambda m: m[0].upper(), url, flags=re.I)  # Google leaves this to us.
                for agent in ("CCBot", "GPTBot", "Googlebot"):
                    questions.append((body, agent, escaped))
                    ours.append(allowed(robots, agent, url))
    googles = json.loads(subprocess.check_output([python, "-c", ASK_GOOGLE], input=pickle.dumps(questions)))
    assert len(questions) > 50_000
    assert sum(one != other for one, other in zip(ours, googles, strict=True)) <= len(questions) / 1000


def test_patterns_match_as_regular_expressions_do():
    rng = random.Random(4)
    for _ in range(20_000):
        pattern, path = ("".join(rng.choices(letters, k=rng.randrange(7))) for letters in ("ab*", "ab"))
        anchor = rng.choice(["", "$"])
        assert matches(pattern + anchor, path) == bool(re.match(pattern.replace("*", ".*") + anchor, path))


def test_a_huge_file_matches_as_its_rules_do_one_by_one():
    rng = random.Random(5)

    def text(letters, longest):
        return "/" + "".join(rng.choices(letters, k=rng.randrange(longest)))

    patterns = [text("abc/*", 14) + rng.choice(["", "$"]) for _ in range(3000)]
    robots = parse_robots("".join(["User-agent: *\n", *(f"Disallow: {p}\n" for p in patterns)]).encode())
    assert sorted(rule.pattern for rule in robots.all_rules(ACCESS, [1])) == sorted(patterns)
    for path in (text("abc/", 30) for _ in range(200)):
        found = [rule.pattern for rule in robots.matching(ACCESS, [1], path)]
        assert sorted(found) == sorted(pattern for pattern in patterns if matches(pattern, path))
