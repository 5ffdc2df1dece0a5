"""Small images and documents with opt-outs inside, each written by a library that warcfilter does not use."""

import io
from datetime import UTC, datetime, timedelta

import c2pa
import pikepdf
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from ebooklib import epub
from PIL import Image, PngImagePlugin

TDM, PLUS = "http://www.w3.org/ns/tdmrep/", "http://ns.useplus.org/ldf/xmp/1.0/"
VOCABULARY = "http://ns.useplus.org/ldf/vocab/"


def xmp(namespace: str, name: str, value: str, as_attribute: bool = False) -> bytes:
    content = f' any:{name}="{value}">' if as_attribute else f"><any:{name}>{value}</any:{name}>"
    return f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:any="{namespace}"{content}</rdf:Description>
</rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()


def image(kind: str, packet: bytes = b"", compressed: bool = False) -> bytes:
    file, text = io.BytesIO(), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", packet, zip=compressed)
    options = {"png": {"pnginfo": text}, "tiff": {"tiffinfo": {700: packet}}}.get(kind, {"xmp": packet})
    Image.linear_gradient("L").resize((32, 32)).convert("RGB").save(file, kind, **(options if packet else {}))
    return file.getvalue()


def pdf(packet: bytes = b"", compressed: bool = False, typed: bool = True, **options) -> bytes:
    document, file = pikepdf.new(), io.BytesIO()
    document.add_blank_page()
    if packet:
        # qpdf leaves a stream of the type /Metadata uncompressed, so that is set in its output.
        kind = {"Type": pikepdf.Name("/Metadatx" if compressed else "/Metadata"), "Subtype": pikepdf.Name.XML}
        document.Root.Metadata = document.make_stream(packet, **(kind if typed else {}))
    mode = pikepdf.ObjectStreamMode.generate if compressed else pikepdf.ObjectStreamMode.disable
    document.save(file, object_stream_mode=mode, fix_metadata_version=False, static_id=True, **options)
    return file.getvalue().replace(b"/Metadatx", b"/Metadata")


def book(reservation: str, version: int = 3) -> bytes:
    document, file = epub.EpubBook(), io.BytesIO()
    document.set_title("Salt")
    if version == 3:
        document.add_metadata(None, "meta", reservation, {"property": "tdm:reservation"})
    else:
        document.add_metadata(None, "meta", "", {"name": "tdm:reservation", "content": reservation})
    epub.write_epub(file, document)
    return file.getvalue()


def _signer() -> c2pa.Signer:
    """With a throwaway certificate that nobody trusts."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("Root", "Signer")}

    def subject(name: str) -> x509.Name:
        return x509.Name.from_rfc4514_string(f"CN=Sample {name},O=Samples")

    public, now = keys["Signer"].public_key(), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(subject("Root"), subject("Signer"), public, 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.KeyUsage(True, *[False] * 8), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["Root"].public_key()), critical=False)
        .sign(keys["Root"], hashes.SHA256())
    )
    pem = certificate.public_bytes(serialization.Encoding.PEM).decode()
    return c2pa.Signer.from_callback(
        lambda data: keys["Signer"].sign(data, ec.ECDSA(hashes.SHA256())), c2pa.C2paSigningAlg.ES256, pem
    )


def signed(kind: str, entries: dict, prefix: str = "cawg", parent: bytes = b"", padding: int = 0, **core) -> bytes:
    """An image with a C2PA manifest. With a `parent`, that one's manifest is in the store too, but not active."""
    uses = {f"{prefix}.{name}": {"use": use} for name, use in entries.items()}
    assertions = [
        {"label": "org.example.padding", "data": {"text": "x" * padding}},
        {"label": f"{prefix}.training-mining", "data": {"entries": uses}},
    ]
    settings = {
        "verify": {"remote_manifest_fetch": False, "verify_after_sign": False},
        "core": {"allowed_network_hosts": [], **core},
        "builder": {"thumbnail": {"enabled": False}},
    }
    file = io.BytesIO()
    with c2pa.Builder({"assertions": assertions}, c2pa.Context.from_dict(settings)) as builder:
        if parent:
            builder.add_ingredient({"relationship": "parentOf"}, f"image/{kind}", io.BytesIO(parent))
        builder.sign(_signer(), f"image/{kind}", io.BytesIO(parent or image(kind)), file)
    return file.getvalue()
