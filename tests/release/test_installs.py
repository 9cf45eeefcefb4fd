"""A wheel and a git URL, each in a clean environment outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from factorize.version import __version__

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_installs_and_runs(way, tmp_path):
    def call(program, *arguments, status=0, **variables):
        line = [tmp_path / "venv/bin" / program, *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, env=CLEAN | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    source = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
        call("pip", "wheel", "--no-deps", "--wheel-dir", "dist", "./clone")
        [source] = (tmp_path / "dist").glob("*.whl")
    call("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
    files = call("pip", "show", "--files", "factorize")
    assert all(name in files for name in ("py.typed", "LICENSE", "presets/paper.toml", "explorer/pages/index.html"))
    assert call("factorize", "--version").split()[:2] == ["factorize", __version__]
    completing = {"_FACTORIZE_COMPLETE": "complete_bash", "COMP_WORDS": "factorize ver", "COMP_CWORD": "1"}
    assert call("factorize", **completing).split() == ["verify"]
    assert "pip install" in call("factorize", "run", ROOT / "README.md", "--solver", "spams", "--out", "x", status=2)

    assert json.loads(call("factorize", "demo", "--json"))["factors"] == 512
    call("factorize", "report", "runs/demo", "--out", "report.html")
    assert (tmp_path / "report.html").stat().st_size > 100_000
    line = [tmp_path / "venv/bin/factorize", "serve", "runs/demo", "--port", "0", "--json"]
    with subprocess.Popen(line, cwd=tmp_path, env=CLEAN, stdout=subprocess.PIPE) as server, requests.Session() as web:
        try:
            url, _, token = json.loads(server.stdout.readline())["url"].partition("/#token=")
            web.trust_env, web.headers["Authorization"] = False, f"Bearer {token}"
            assert "explorer.js" in web.get(url).text and "factorPage" in web.get(f"{url}/explorer/explorer.js").text
            assert web.get(f"{url}/api/v1/factors/3/contexts").json()["items"]
        finally:
            server.terminate()
