from email import message_from_bytes, policy

from django.core.mail import EmailMessage
from hypothesis import example, given
from hypothesis import strategies as st

from tools_app.definitions.effects import Download
from tools_app.mail.mime import build_attachment, serialize_message

FRAGMENTS = [
    "=?",
    "?=",
    "utf-8?q?",
    "utf-8?b?",
    "=0A",
    "Bcc:",
    " ",
    "感谢",
    "é",
    "Thanks",
    '"',
    ";",
]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=40).map("".join)


def round_trip(subject="Hello", attachments=()):
    message = EmailMessage(subject, "Hi.", "a@example.com", ["b@example.com"])
    message.attachments = list(map(build_attachment, attachments))
    return message_from_bytes(serialize_message(message), policy=policy.default)


@given(texts.map(lambda text: " ".join(text.split())))
@example("Thanks =?utf-8?q?x=0ABcc:_spy@example.com?=")
def test_subject_is_not_decoded_as_encoded_word(subject):
    received = round_trip(subject)
    assert (received["Subject"], received["Bcc"]) == (subject, None)


@given(
    content=st.binary(max_size=200),
    content_type=st.sampled_from(["text/csv", "application/pdf", "message/rfc822"]),
)
def test_attachment_bytes_are_unchanged(content, content_type):
    file = Download("产品手册" * 8 + ".bin", content_type, content)
    (part,) = round_trip(attachments=[file]).iter_attachments()
    assert (part.get_filename(), part.get_payload(decode=True)) == (file.name, content)


def test_encoded_word_in_a_file_name_is_not_decoded():
    file = Download("=?utf-8?q?x=0Ay?=.pdf", "application/pdf", b"%PDF")
    (part,) = round_trip(attachments=[file]).iter_attachments()
    assert part.get_filename() == "=_utf-8?q?x=0Ay?=.pdf"
