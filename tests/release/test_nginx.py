"""The explorer behind a real nginx on loopback, with HTTPS and a prefix. It needs nginx, openssl and Chromium."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import tiny
from browsing import PREFIX, browser, card, driver, settled, visit
from playwright.sync_api import expect
from serving import serving

__all__ = ["browser", "driver", "visit"]  # fixtures

CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log access.log; client_max_body_size 50m;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location {prefix} {{ {rewrite} proxy_pass {target}; proxy_set_header Host $http_host; }}
  }}
}}
"""


@contextmanager
def nginx(folder, target, strips):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "this check needs nginx"
    certificate = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(certificate.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rewrite = f"rewrite ^{PREFIX}/?(.*) /$1 break;" * strips
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, prefix=PREFIX, rewrite=rewrite, target=target))
    with subprocess.Popen([program, "-p", folder, "-c", folder / "nginx.conf", "-e", folder / "error.log"]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"https://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.parametrize("strips", [True, False])
def test_the_explorer_works_behind_nginx_which_never_logs_the_token(copy, visit, tmp_path, strips):
    with serving(copy, token="secret", root_path=PREFIX) as client, nginx(tmp_path, client.url, strips) as url:
        page = visit(url, f"{PREFIX}#token=secret", refusals=[404], ignore_https_errors=True)
        expect(page.get_by_role("heading", name="Start here")).to_be_visible()
        assert page.url == f"{url}{PREFIX}/"
        page.goto(f"{url}{PREFIX}/#/factors/5")
        page.get_by_label("Label").fill("by proxy")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Saved", exact=True)).to_be_visible()
        page.goto(f"{url}{PREFIX}/#/text?text=the+king")
        expect(card(page, "Nearest contexts").locator(".value")).to_have_count(8)
        page.goto(f"{url}{PREFIX}/#/table?target=stars&asked=1")
        page.get_by_label("Table", exact=True).set_input_files(tiny.write_reviews(tmp_path / "reviews.csv"))
        expect(page.locator("h1")).to_have_text("What goes with stars in reviews.csv")
        settled(page).close()
    log = (tmp_path / "access.log").read_text()
    assert copy.factor(5).label == "by proxy" and "5/label" in log and "secret" not in log
