import sys
from concurrent.futures import ThreadPoolExecutor

from templates_app.mail import TemplatedMail

CONTENT = {"subject": "Hello", "html": "<p>Dear {{ name }},</p><p>You owe {{ name }}00.</p>"}


def render_text_part(number):
    return TemplatedMail(CONTENT, {"name": str(number)}).body


def test_concurrent_renders_do_not_mix_text_parts():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as pool:
            bodies = list(pool.map(render_text_part, range(1500)))
    finally:
        sys.setswitchinterval(interval)
    assert bodies == [f"Dear {n},\n\nYou owe {n}00." for n in range(1500)]
