import json
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import made_up
from wardcast.errors import WardcastError
from wardcast_service.server import listen


def port_of(server):
    return int(server.url.rpartition(":")[2])


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_printed_curl_line_scores_a_patient(serve, tmp_path):
    server = serve("--device", "cpu")
    line = server.wait_for(r"(curl .*)\n")
    reply = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, check=True, timeout=60)
    assert json.loads(reply.stdout)["status"] == "scored"
    assert '"provider": "CPUExecutionProvider"' in server.log


def test_a_reply_outlives_a_kill_and_equals_the_offline_one(serve, models_dir, tmp_path):
    first = serve()
    posted = httpx.post(f"{first.url}/v1/predictions", json=made_up.request(), timeout=60)
    first.process.kill()
    assert httpx.get(serve().url + posted.headers["location"], timeout=60).content == posted.content

    (file := tmp_path / "request.json").write_text(json.dumps(made_up.request()))
    command = [sys.executable, "-m", "wardcast", "predict", file, "--models", models_dir]
    offline = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert offline == {name: each for name, each in posted.json().items() if name not in ("id", "created_at")}


def test_workers_share_keys_and_metrics_and_end_with_their_parent(serve):
    server = serve(WARDCAST_WORKERS="2", WARDCAST_DATABASE_TIMEOUT_SECONDS="60")
    server.wait_for('"model": "mortality-bayesian"', times=3)

    def post(number):
        key = {"Idempotency-Key": str(number // 4)}
        return httpx.post(f"{server.url}/v1/predictions", json=made_up.request(), headers=key, timeout=60).json()["id"]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(post, range(24)))) == 6
    for _ in range(4):
        metrics = httpx.get(f"{server.url}/metrics", timeout=60).text
        assert re.findall(r"^wardcast_predictions_total\S+ (\S+)", metrics, re.MULTILINE) == ["6.0"]

    server.process.kill()
    for _ in range(600):
        try:
            listen("127.0.0.1", port_of(server)).close()
            return
        except WardcastError:
            time.sleep(0.1)
    pytest.fail("The workers still hold the port.")


def test_stalled_and_oversized_uploads_get_their_answer(serve):
    server = serve(WARDCAST_BODY_TIMEOUT_SECONDS="1", WARDCAST_MAX_BODY_BYTES="100")
    for rest, status in [
        (b"Content-Length: 50\r\n\r\n{", b"408"),
        (b"Content-Length: 101\r\n\r\n", b"413"),
        (b"Transfer-Encoding: chunked\r\n\r\n65\r\n" + b" " * 101 + b"\r\n", b"413"),
    ]:
        with socket.create_connection(("127.0.0.1", port_of(server)), timeout=60) as connection:
            connection.sendall(b"POST /v1/predictions HTTP/1.1\r\nHost: localhost\r\n" + rest)
            assert connection.recv(1024).split()[1] == status
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.urlopen(f"{server.url}/v1/predictions", b" " * 2**24, timeout=60)


def test_a_port_in_use_is_one_message(tmp_path):
    with listen("localhost", 0) as taken:
        port = taken.getsockname()[1]
        command = [sys.executable, "-m", "wardcast", "serve", "--port", str(port)]
        ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert ended.returncode == 1
    assert ended.stderr == f"Error: Port {port} is in use. Stop what is using it, or choose another --port.\n"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "site.example"])
def test_any_address_but_loopback_is_refused_before_a_socket_opens(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    with pytest.raises(WardcastError, match="not a loopback address"):
        listen(host, 0)
