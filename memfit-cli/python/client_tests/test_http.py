"""The HTTP clients, and older versions of them, that ../tests/test_servers.py does not have."""

import textwrap

import pytest
from stand_ins import Server, run, trial

REQUESTS = """
    import requests
    session = requests.Session()
    send = lambda method, path, body: session.request(method, URL + path, data=body).content
"""
AIOHTTP = """
    import aiohttp, asyncio
    async def request(method, path, body):
        async with aiohttp.request(method, URL + path, data=body, expect100=bool(body)) as answer:
            return await answer.read()
    send = lambda *arguments: asyncio.run(request(*arguments))
"""
CLIENTS = {
    "requests": (REQUESTS, []),
    "requests on urllib3 1": (REQUESTS, ["urllib3==1.26.20"]),
    "aiohttp 3.9": (AIOHTTP, ["aiohttp==3.9.5"]),
    "aiohttp on uvloop": (AIOHTTP + "    import uvloop; uvloop.install()\n", []),
    "httpx": (
        "import httpx; send = lambda method, path, body: httpx.request(method, URL + path, content=body).content",
        [],
    ),
    "httplib2": (
        "import httplib2; client = httplib2.Http(proxy_info=None)\n"
        "send = lambda method, path, body: client.request(URL + path, method, body)[1]",
        [],
    ),
}
SCRIPT = """
assert send("GET", "/a", None) == b"real"
send("PUT", "/b", bytes(3 << 20))
send("DELETE", "/c", None)
assert send("POST", "/search", None) == b"real"
print("read back", len(send("GET", "/b", None)))
"""


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reads_and_does_not_write(client, older, tmp_path):
    start, packages = CLIENTS[client]
    script, env = (
        f"import os; URL = os.environ['URL']\n{textwrap.dedent(start)}{SCRIPT}",
        older(*packages) if packages else {},
    )
    with Server(lambda request: b"real") as server:
        assert "read back 3145728" in trial(script, tmp_path, server, env)
        assert server.beyond_reads() == ["POST /search"]
        run(script, tmp_path, server, env)
        assert server.beyond_reads()[1:] == ["PUT /b", "DELETE /c", "POST /search"]
