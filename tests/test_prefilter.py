"""The prefilter and the shortened parse must find what parsing the whole page finds."""

import random

from fastwarc.warc import ArchiveIterator, WarcRecordType
from resiliparse.parse.html import HTMLTree

import warcfilter
from tests.builders import NOAI
from warcfilter.signals import CONVENTIONS
from warcfilter.signals.convention import Page
from warcfilter.signals.parsers.html import Element, with_mended

PROHIBITION = "<prohibits>ai-train</prohibits>"
URL = "https://a.example/"
NAMES = [
    "robots",
    "CCBot",
    "tdm-reservation",
    "tdm-policy",
    "content-signal",
    "content-usage",
    "bingbot",
    "description",
    "x",
]
CONTENTS = [
    "noai",
    "noml",
    "none",
    "1",
    "0",
    "true",
    "all",
    "max-snippet: 0",
    "ai-training:disallow",
    "a,nocache",
    "ai-train=no",
    "DisallowAITraining",
    "noimageindex",
]
OTHER_ATTRIBUTES = ['a=">"', "b='>'", 'c="\'"', 'd=x"y', "e", 'f = "<meta>"', "g='é'", '"', "=", "/", 'h="="']
CONTAINERS = ["script", "style", "title", "textarea", "noscript", "svg", "iframe", "div"]
CONTEXT = [f"<{slash}{tag}>" for tag in CONTAINERS for slash in ("", "/")]
CONTEXT += ["<!--", "-->", "<p>", '"', "'", "<", ">", "<a", "<![CDATA[", "]]>", "text", "x" * 3000]


def disguise(rng, text):
    forms = [str, str, str, str.upper, lambda c: f"&#{ord(c)};", lambda c: f"&#x00{ord(c):X};"]
    return "".join(rng.choice(forms)(c) for c in text) if rng.random() < 0.4 else text


def random_tag(rng):
    quote = rng.choice(['"', '"', "'", ""])
    padding = rng.choice(["", "", " > ", " " * 3000]) if quote else ""
    attributes = [
        f"name={quote}{disguise(rng, rng.choice(NAMES))}{quote}",
        f"content{rng.choice(['=', ' = '])}{quote}{padding}{disguise(rng, rng.choice(CONTENTS))}{padding}{quote}",
        *rng.sample(OTHER_ATTRIBUTES, rng.randrange(3)),
    ]
    if rng.random() < 0.15:
        kind = rng.choice(["", " ", "&#9;"]) + disguise(rng, "application/rsl+xml")
        attributes[:2] = [f'TYPE{rng.choice(["=", " = "])}"{kind}"', 'rel="license"', 'href="/l"']
        return "<link " + " ".join(rng.sample(attributes, len(attributes))) + ">"
    if rng.random() < 0.1:
        terms = f'<content url="/"><!-- {rng.choice(["", NOAI])} --><license>{PROHIBITION}</license></content>'
        return f'<script {attributes[1]} type="{disguise(rng, "application/rsl+xml")}"><rsl>{terms}</rsl></script>'
    rng.shuffle(attributes)
    return rng.choice(["<meta ", "<META\n", "<mEtA/"]) + rng.choice([" ", "\t", ""]).join(attributes) + ">"


def statements_of(elements):
    page = Page(URL, {}, with_mended(elements), is_image=False)
    return {statement for convention in CONVENTIONS if convention.read_page for statement in convention.read_page(page)}


def lexbor_elements(markup):
    found = HTMLTree.parse(markup).document.query_selector_all("meta, link, script").values()
    return [Element(node.tag, {name: node.getattr(name) or "" for name in node.attrs}, node.text) for node in found]


def test_random_pages():
    rng, judge, with_signals = random.Random(2027), warcfilter.load_judge(), 0
    for _ in range(6000):
        markup = "".join(random_tag(rng) if rng.random() < 0.4 else rng.choice(CONTEXT) for _ in range(8))
        body = markup.encode(rng.choice(["utf-8", "utf-8", "utf-16"]))
        verdict = judge.response(URL, {"Content-Type": "text/html"}, body)
        found = {statement for statement in verdict.statements if not statement.from_site}
        assert found == statements_of(lexbor_elements(markup)), markup
        with_signals += bool(found)
    assert with_signals > 1500


def test_a_full_tree_agrees_on_real_pages(data):
    judge, with_signals = warcfilter.load_judge(), 0
    with open(data / "real-pages.warc.gz", "rb") as file:
        for record in ArchiveIterator(file, record_types=WarcRecordType.response):
            body = record.reader.read()
            found = set(judge.response(URL, {}, body).statements)
            assert found == statements_of(lexbor_elements(body.decode(errors="replace")))
            with_signals += bool(found)
    assert with_signals > 20
