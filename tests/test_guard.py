import pytest
from serving import serving

from factorize.web.guard import Access

TOKEN = "s3cret;/="


def status(client, path="health", **headers):
    return client.send(
        "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    ).status_code


def test_only_known_hosts_are_answered(run):
    with serving(run, allow_host=["https://Hub.example:8443/"]) as client:
        for host in ("localhost:1234", "[::1]:80", "127.0.0.1", "hub.example"):
            assert status(client, Host=host) == 200
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.1", "[", ""):
            assert status(client, Host=host) == status(client, "/", Host=host) == 400


def test_beyond_loopback_addresses_are_hosts_too_and_other_names_are_not():
    access = Access.of("0.0.0.0", TOKEN, [], "")
    assert access.allows_host("192.0.2.1:8000") and not access.allows_host("other.example:8000")


def test_other_sites_may_link_to_the_page_and_do_nothing_else(copy):
    with serving(copy) as client:
        foreign = [{"Origin": origin} for origin in ("http://other.example", "http://127.0.0.1:1", "null")]
        for headers in [*foreign, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}]:
            assert client.label(1, "theirs", headers=headers).status_code == 403
            assert (status(client, "export?format=npz", **headers), status(client, "/", **headers)) == (403, 200)
        assert copy.labels() == []
        behind_a_proxy = {"Origin": "https://hub.example", "Sec-Fetch-Site": "same-origin"}
        for headers in ({}, {"Origin": client.url}, behind_a_proxy):
            assert client.label(1, "ours", headers=headers).status_code == 200


def test_a_token_guards_every_route(run):
    with serving(run, token=TOKEN) as client:
        for path in ("health", "openapi.json", "factors/1", "export?format=npz", "/explorer/about", "/nothing"):
            for wrong in ("", "Bearer", "Bearer wrong", "Bearer é", f"Basic {TOKEN}"):
                assert status(client, path, Authorization=wrong) == 401
            assert status(client, path, Authorization=f"bearer {TOKEN}") == (404 if path == "/nothing" else 200)
        assert client.get("health", token=TOKEN).status_code == 401
        assert "Set-Cookie" not in client.send("GET", "/", headers={"Authorization": f"Bearer {TOKEN}"}).headers


def test_every_answer_has_a_strict_policy(run):
    with serving(run) as client:
        for response in (client.get("/"), client.get("/nothing"), client.send("GET", "/", headers={"Host": "x"})):
            policy = response.headers["Content-Security-Policy"]
            assert policy.startswith("default-src 'none'") and "unsafe" not in policy and "*" not in policy
        for path in ("/docs", "/redoc", "/explorer/..%2Fpages.py", "/explorer/index.html"):
            assert status(client, path) == 404


@pytest.mark.parametrize("kept", ["", "/user/me/proxy"])
def test_a_proxy_may_strip_the_prefix_or_keep_it(run, kept):
    with serving(run, root_path="user/me/proxy/") as client:
        assert status(client, f"{kept}/") == status(client, f"{kept}/api/v1/factors/1") == 200
        assert client.get(f"{kept}/api/v1/openapi.json").json()["servers"] == [{"url": "/user/me/proxy"}]
        assert client.get("/user/me/proxy", a=1).headers["Location"] == "/user/me/proxy/?a=1"
