from email.utils import getaddresses
from smtplib import quoteaddr

from hypothesis import given
from hypothesis import strategies as st

from tools_app.mail.addresses import clean_address

fragments = st.lists(st.sampled_from([*'ab.,;:<>()[]"\\ \r\n@%!=?+用', "example.com"]), max_size=4)


@given(fragments, fragments, fragments)
def test_accepted_address_is_parsed_identically_by_email_and_smtplib(prefix, infix, suffix):
    raw_address = "".join([*prefix, "kim", *infix, "@example.com", *suffix])
    if address := clean_address(raw_address):
        assert address.isascii()
        assert getaddresses([address]) == [("", address)]
        assert quoteaddr(address) == f"<{address}>"


def test_whitespace_display_name_and_domain_case_are_normalized():
    for raw_address in (
        " kim+x@Example.COM\n",
        "示例用户 <kim+x@example.com>",
        "\u3000kim+x@example.com",
    ):
        assert clean_address(raw_address) == "kim+x@example.com"


def test_international_domain_is_encoded_with_idna_2008():
    assert clean_address("kim@Straße.example") == "kim@xn--strae-oqa.example"
