"""pip's settings, against indexes and a certificate authority that each test sets up on this machine."""

import http.server
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
from functools import partial

import pytest
from opdiff import Unavailable
from opdiff.backends.recipe import Recipe
from opdiff.execution import environments, index
from test_environments import write_wheel

PYTHON = ("{}.{}".format(*sys.version_info),)


class Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if failure := re.match(r"/(\d{3})/", self.path):
            return self.send_error(int(failure[1]))
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def closed():
    """The URL of a port on which nothing listens."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield f"http://user:hunter2@127.0.0.1:{port.getsockname()[1]}/simple"


@pytest.fixture
def configure(tmp_path, monkeypatch, closed):
    """Takes this machine's settings away, and returns the function that writes pip.conf."""
    for name in os.environ:
        if re.match(r"PIP_|UV_|SSL_|\w+_CA_BUNDLE|(?i:\w+_proxy)", name):
            monkeypatch.delenv(name)
    own = {"OPDIFF_CACHE": tmp_path / "cache", "PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_RETRIES": 0}
    for name, value in own.items():
        monkeypatch.setenv(name, str(value))
    # Were a setting lost, the request for the public index would end here.
    monkeypatch.setenv("HTTPS_PROXY", closed.removesuffix("/simple"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def write(section="global", **settings):
        # The machine's own pip.conf is read too, and its sources are emptied.
        lines = ["[global]", "extra-index-url =", "find-links =", "cert =", "[install]"]
        lines = [x for x in lines if section != "global" or x[:-2].replace("-", "_") not in settings]
        place = 1 if section == "global" else len(lines)
        lines[place:place] = [f"{name.replace('_', '-')} = {value}" for name, value in settings.items()]
        (tmp_path / "pip.conf").write_text("\n".join(lines))

    return write


@pytest.fixture
def serve(tmp_path):
    """Starts an index that has one package, with TLS if it is given a context, and returns its URL."""
    servers = []
    (tmp_path / "index/simple/paddlepaddle").mkdir(parents=True)
    write_wheel(tmp_path / "index/simple/paddlepaddle", "paddlepaddle", "9.1.0")

    def start(context=None):
        server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(Handler, directory=tmp_path / "index")
        )
        server.handle_error = lambda *arguments: None
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}/simple"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def authority(folder):
    """The file of a new certificate authority, and a server's context that it vouches for."""
    folder.mkdir()

    def make(name, *options):
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
            "-keyout",
            f"{name}.key",
        ]
        subject = ["-subj", f"/CN={folder.name} {name}", "-days", "2", "-out", f"{name}.pem"]
        command = ["openssl", "req", "-x509", *key, *subject, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("ca")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return folder / "ca.pem", context


def builds(release="9.1.0", **more):
    wanted = Recipe(f"paddle=={release}", (f"paddlepaddle=={release}",), 0.01, PYTHON, **more)
    environment, lease = environments.acquire(wanted)
    lease.close()
    return (environment.site_packages / "paddlepaddle.py").exists()


@pytest.mark.parametrize("setting", ["quiet", "user", "verbose"])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_setting_for_installs_hides_no_other(configure, serve, monkeypatch, setting, in_file):
    url = serve()
    configure(index_url=url, **({setting: 1} if in_file else {}))
    if not in_file:
        monkeypatch.setenv(f"PIP_{setting.upper()}", "1")
    assert index.uv_settings(None)[1]["UV_INDEX_URL"] == url


def test_a_quiet_pip_still_installs_and_lists_from_the_private_index(configure, serve, monkeypatch):
    configure("install", index_url=serve())
    monkeypatch.setenv("PIP_QUIET", "3")
    assert (builds(), index.releases("paddle")[-1]) == (True, "9.1.0")


def test_settings_that_pip_cannot_read_stop_the_build(configure, tmp_path):
    (tmp_path / "pip.conf").write_text("index-url = a line before any section")
    with pytest.raises(Unavailable, match=r"'pip config list' failed.*pip\.conf"):
        builds()


@pytest.mark.parametrize(
    "name",
    [
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        *(pytest.param(name, marks=pytest.mark.releases) for name in ("CURL_CA_BUNDLE", "SSL_CERT_FILE")),
    ],
)
def test_an_authority_is_trusted_beside_the_systems(configure, serve, monkeypatch, tmp_path, capsys, name):
    (own, private), (systems, public) = authority(tmp_path / "own"), authority(tmp_path / "system")
    configure(index_url=serve(private), extra_index_url=serve(private if name == "SSL_CERT_FILE" else public))
    monkeypatch.setenv("SSL_CERT_FILE", str(systems))
    monkeypatch.setenv(name, str(own.parent if name == "CURL_CA_BUNDLE" else own))
    assert builds()
    assert "Going on without" not in capsys.readouterr().err


def test_an_unknown_authority_is_not_trusted(configure, serve, tmp_path):
    configure(index_url=serve(authority(tmp_path / "own")[1]))
    with pytest.raises(Unavailable, match="REQUESTS_CA_BUNDLE"):
        builds()


def test_sources_that_are_down_are_named_and_passed_over(configure, serve, closed, capsys, tmp_path):
    url = serve()
    failing = [closed, url.replace("simple", "503/simple")]
    links = [url.replace("simple", "502/wheels.html"), str(tmp_path / "unmounted")]
    configure(index_url=url, extra_index_url=" ".join(failing), find_links=" ".join(links))
    assert builds()
    said = capsys.readouterr().err
    for source in [*failing, *links]:
        assert re.search(f"Going on without .*{re.escape(source.replace('user:hunter2', '***'))}", said)
    assert "hunter2" not in said


@pytest.mark.releases
@pytest.mark.parametrize("status", [401, 403, 404, 429, 500])
def test_an_extra_index_that_turns_requests_away(configure, serve, closed, status):
    url = serve()
    configure(index_url=url, extra_index_url=url.replace("simple", f"{status}/simple"), find_links=closed)
    assert builds()


@pytest.mark.releases
def test_an_extra_index_that_never_answers(configure, serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        configure(index_url=serve(), extra_index_url=f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=3)
        assert builds()


def test_a_release_is_not_called_absent_while_an_index_is_down(configure, serve, closed):
    configure(index_url=serve(), extra_index_url=closed)
    with pytest.raises(Unavailable, match=r"It may need http://\*\*\*@127.0.0.1:\d+/simple, which failed"):
        builds("9.1.1")


def test_the_index_of_a_recipe_is_never_passed_over(configure, serve, closed):
    """Without it, a wheel for another CUDA could take the place of the one that was chosen."""
    configure(index_url=serve())
    with pytest.raises(Unavailable, match=r"127\.0\.0\.1.*Try again when that index answers"):
        builds(index=closed)
