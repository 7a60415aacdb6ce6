"""The console behind nginx with TLS, as docs/console.md sets it up."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from playwright.sync_api import expect

from tests.conftest import needed
from tests.console.conftest import button, taken
from tests.console.desk import PEOPLE, token
from tests.services import CHROMIUM_ARGS, ROOT, Server, program
from waystate.console import Console

NAME = "ops.example.com"


class Nginx(Server):
    def __init__(self, upstream):
        self.upstream = upstream

    def prepare(self):
        key, name, now = (
            ec.generate_private_key(ec.SECP256R1()),
            x509.Name.from_rfc4514_string(f"CN={NAME}"),
            datetime.now(UTC),
        )
        made = x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / "site.pem").write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
        documented = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "console.md").read_text("utf-8"), re.DOTALL)[1]
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders} server {{"
            f"listen 127.0.0.1:{self.port} ssl; ssl_certificate site.pem; ssl_certificate_key site.pem;"
            f"{documented.replace('http://127.0.0.1:8420/', self.upstream)} }} }}"
        )

    def command(self):
        return [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


@pytest.fixture
def page(browser, chromium):
    """In a browser for which the console's name is loopback."""
    arguments = [*CHROMIUM_ARGS, "--no-proxy-server", f"--host-resolver-rules=MAP {NAME} 127.0.0.1"]
    with browser.browser_type.launch(executable_path=chromium, args=arguments) as it:
        yield it.new_context(ignore_https_errors=True).new_page()


def test_a_person_signs_in_from_a_link_decides_and_signs_out_through_tls(rt, site, page):
    site.app = Console(rt, tokens={token("ana"): PEOPLE["ana"]}, hosts=[NAME])
    for name in ("Maya", "Noor"):
        rt.start("refund", {"customer": name}, id=name)
    with needed(), Nginx(site.url) as proxy:
        url = f"https://{NAME}:{proxy.port}/console/"
        page.goto(f"{url}decide?id=Maya")
        page.get_by_label("Token").fill(token("ana"))
        button(page, "Sign in").click()
        page.get_by_label("Reason").fill("Too late")
        button(page, "Reject").click()
        expect(page.get_by_role("article")).to_contain_text("Noor")
        assert page.url.startswith(f"{url}decide?id=Noor")
        assert taken(rt, "Maya") == [("ana", "reject", {"reason": "Too late"})]

        rt.submit("Noor", "approve", {"amount": 5}, actor=PEOPLE["ben"])
        expect(page.get_by_role("alert")).to_contain_text("ben human, finance took approve")
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, "/console")
        button(page, "Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        page.context.add_cookies([cookie])
        assert page.goto(f"{url}runs").status == 401
