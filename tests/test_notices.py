"""Legal notices in robots.txt, and refusals that are misspelt or cut short."""

import gzip
import json
import re
import textwrap

import pytest

import warcfilter
from tests.builders import capture, record, rows, site_file, write
from warcfilter.signals.parsers.site_file import parse_site_file

NOTICES = [
    "All rights are reserved, including those for text and data mining, AI training, and similar technologies.",
    "Our articles may not be used for the training of generative AI.",
    "We do not consent to the use of this site, incl. its pictures, for machine learning.",
    "Mining of text and data under Art. 4(3) of the Directive requires our written permission.",
    "Der Verlag behält sich eine Nutzung für das Training künstlicher Intelligenz ausdrücklich vor.",
    "Nutzungsvorbehalt gem. § 44b Abs. 3 UrhG.",
    "Die Inhalte dürfen nicht zum Trainieren von Sprachmodellen verwendet werden.",
    "Toute utilisation pour l\u2019entraînement de modèles d\u2019IA est réservée à l\u2019éditeur.",
    "Het is niet toegestaan deze site te gebruiken voor het trainen van AI.",
    "L\u2019editore si riserva ogni diritto di estrazione di testo e di dati.",
    "No está permitido usar este sitio para la minería de textos y datos.",
    "We welcome search engines, but AI training is prohibited.",
    "Use of our content for AI training is prohibited, feel free to contact us for a licence.",
    "Suchmaschinen sind willkommen, Text und Data Mining ist jedoch untersagt.",
    "Les moteurs de recherche sont les bienvenus, mais la fouille de textes est interdite.",
    "Wir widersprechen der Nutzung für Text und Data Mining, soweit nicht gesetzlich erlaubt.",
    "Text and data mining is prohibited except for non-commercial text mining.",
    "Data mining is permitted only for research, and is otherwise prohibited.",
    "Our content may not be used for training AI tools.",
    "You may not use this site to develop, train or improve any AI.",
    "© 2026 Example Media, all rights reserved, including for text and data mining.",
    "Copyright 2026 Example Media - data mining prohibited - all rights reserved.",
    "Nutzungen, die nach § 44b UrhG erlaubt wären, behalten wir uns vor.",
]
OTHERS = [
    "Disallow AI training data collection",
    "AI training crawlers are not allowed.",
    "Verboten: KI-Training-Bots",
    "We reserve the right to block machine learning bots.",
    "Text and data mining is not prohibited here.",
    "We do not reserve any rights for text and data mining.",
    "Scraping prices is forbidden. You are welcome to do text and data mining.",
    "Resale is prohibited, but AI training is allowed.",
    "Copyright 2026 Example Media, all rights reserved\nAI training",
    "Forbidden folders\n\nMachine learning",
    "Disallow: /reserved/data-mining/",
    "See https://a.example/data-mining/prohibited",
    "Für Text und Data Mining erklären wir keinen Nutzungsvorbehalt.",
    "L\u2019éditeur ne s\u2019oppose pas à la fouille de textes et de données.",
    "We follow the TDM Reservation Protocol, by which some pages are reserved.",
    "Copyright 2026 Institute for Artificial Intelligence, all rights reserved.",
    "(c) Data Mining Solutions GmbH - Alle Rechte vorbehalten",
    "We allow AI training, but you must not exceed one request a second.",
    "Text and data mining is permitted; reselling is prohibited.",
    "KI-Training ist erlaubt, Weiterverkauf ist verboten.",
    "La fouille de textes est autorisée, la revente est interdite.",
    "Tekst- en datamining is toegestaan, doorverkoop is verboden.",
    "L\u2019estrazione di dati è consentita, la rivendita è vietata.",
    "Se permite la minería de datos, pero se prohíbe la reventa.",
    "Uncomment the following lines to prohibit AI training",
    "We do not use artificial intelligence to write our articles.",
    "Area riservata e pagine di intelligenza artificiale",
    "TDM-Reservation: 0",
]
ENCODINGS = {
    "utf-8": str.encode,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "twice utf-8": lambda text: text.encode().decode("latin-1").encode(),
    "replaced": lambda text: re.sub(r"[^\0-~]", "\ufffd", text).encode(),
    "question marks": lambda text: text.encode("ascii", "replace"),
    "capitals and CRLF": lambda text: text.upper().replace("\n", "\r\n").encode(),
}


def notice_in(comment, encode=str.encode):
    text = "".join(f"# {line}\n" for line in comment.split("\n")) + "User-agent: *\nDisallow: /admin/\n"
    return parse_site_file(memoryview(encode(text))).notice


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_notices_are_found_however_they_are_wrapped_and_encoded(encoding):
    wrapped = [textwrap.fill(each, width) for each in NOTICES for width in (20, 45, 200)]
    assert [each for each in wrapped if not notice_in(each, ENCODINGS[encoding])] == []
    assert [each for each in OTHERS if notice_in(each, ENCODINGS[encoding])] == []


def test_the_sentence_is_quoted_with_its_line():
    assert notice_in(f"Welcome.\nRead on.\n{textwrap.fill(NOTICES[4], 30)} Danke.") == (3, NOTICES[4])
    long = notice_in(f"Prohibited uses include {'resale, ' * 80}and machine learning.").sentence
    assert (len(long) <= 300, long.endswith("machine learning.")) == (True, True)


def test_real_notices(data):
    with gzip.open(data / "site-files/robots-de-2025-08.jsonl.gz") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    citing = [text for text in texts if re.search(r"(?i)#.*\b44 ?b\b", text)]
    assert len(citing) > 100
    assert all(parse_site_file(memoryview(text.encode())).notice for text in citing)
    files = warcfilter.captures(data / "real-robotstxt-2025-51.warc.gz", sites=False)
    preambles = [each.body for each, _ in files if b"RESERVATIONS OF" in (each.body or b"")]
    assert preambles
    assert not any(parse_site_file(memoryview(body)).notice for body in preambles)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_store_that_older_parsers_read_lifts_no_notice(is_older, tmp_path, out, monkeypatch):
    url, rules = "https://a.example/robots.txt", "User-agent: *\nDisallow: /admin/\n"
    first = write(tmp_path / "1.warc.gz", [site_file(url, f"# {NOTICES[0]}\n{rules}", days=-9)])
    warcfilter.build_sites(first, tmp_path / "first")
    warcfilter.scan(write(tmp_path / "a.warc.gz", capture("https://a.example/")), out, sites=tmp_path / "first")
    with monkeypatch.context() as patch:
        if is_older:
            patch.setattr("warcfilter.sites.builder.REVISION", 2)
        warcfilter.build_sites(write(tmp_path / "2.warc.gz", [site_file(url, rules)]), tmp_path / "second")
    judge = warcfilter.load_judge(index=out, sites=tmp_path / "second")
    assert judge.document(url="https://a.example/").dropped == is_older


@pytest.mark.parametrize(
    "block",
    [
        b"",
        b"HTTP/1.1 200 OK",
        b"HTTP/1.1 200 OK\r\nContent-Ty",
        b"HTTP/1.1 200 OK\r\nContent-Length: 412\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 412\r\nContent-Encoding: gzip\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1f\r\n# A comment",
        b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
    ],
)
def test_only_a_whole_reply_lifts_a_refusal(block, tmp_path):
    url = "https://a.example/robots.txt"
    earlier = site_file(url, "User-agent: *\nDisallow: /", days=-9)
    later = capture(url, block=block)
    warcfilter.build_sites(write(tmp_path / "r.warc.gz", [earlier, *later]), tmp_path / "sites")
    is_whole = b"Length: 0" in block
    assert warcfilter.load_judge(sites=tmp_path / "sites").url("https://a.example/page").dropped != is_whole


@pytest.mark.parametrize(
    ("identified", "signals"),
    [("application/pdf", ["unread-terms"]), ("application/rss+xml", []), ("text/plain", ["unreadable"])],
)
def test_a_wat_record_of_a_file_that_was_served_as_html(identified, signals, tmp_path, out):
    reply = {"Response-Message": {"Status": "200"}, "Headers": {"Content-Type": "text/html"}, "Entity-Length": "9"}
    url = "https://a.example/"
    head = {"WARC-Type": "response", "WARC-Target-URI": url, "WARC-Identified-Payload-Type": identified}
    envelope = {"WARC-Header-Metadata": head, "Payload-Metadata": {"HTTP-Response-Metadata": reply}}
    block = json.dumps({"Container": {"Filename": "CC-MAIN-1.warc.gz"}, "Envelope": envelope}).encode()
    wat = write(tmp_path / "a.warc.wat.gz", [record("metadata", url, block, content_type="application/json")])
    warcfilter.scan(wat, out, wat=True, sites=False)
    assert [row["signals"] for row in rows(out)] == [signals]
