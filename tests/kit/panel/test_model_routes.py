"""The routes that write: whom they serve, what they fetch, and where it goes."""

import pytest
from aiohttp.test_utils import make_mocked_request

from compile_kit.models.folders import Folders
from compile_kit.panel.own_page import is_own_page
from kit.panel.stand_in import loader, workflow
from kit.upkeep import snapshot, write
from support.browser import loopback, until
from support.model_hosts import safetensors
from support.server import Server, stall_after

CONTENT = safetensors()
OWN = {"Host": "127.0.0.1:8188", "Origin": "http://127.0.0.1:8188"}


def listed(comfy, graph, ask_hosts=True):
    return comfy.post("models", workflow=graph, ask_hosts=ask_hosts).json()["models"]


def fetch(comfy, graph):
    wanted = {model["key"]: model["offers"][0]["url"] for model in listed(comfy, graph)}
    return comfy.post("models/fetch", workflow=graph, wanted=wanted)


def states(comfy):
    return [download["state"] for download in comfy.ask("status")["downloads"]]


def site(host):
    return {"Host": host, "Origin": f"http://{host}"}


@pytest.mark.parametrize(
    ("peer", "headers", "is_served"),
    [
        ("127.0.0.1", OWN, True),
        ("127.0.0.1", site("localhost:8188"), True),
        ("::1", site("[::1]:8188"), True),
        ("192.168.1.7", OWN, False),
        (None, OWN, False),
        ("127.0.0.1", site("192.168.1.5:8188"), False),
        ("127.0.0.1", site("rebound.example:8188"), False),
        ("127.0.0.1", site("127.0.0.1.example"), False),
        ("127.0.0.1", site("[::1"), False),
        ("127.0.0.1", {"Host": OWN["Host"]}, False),
        ("127.0.0.1", OWN | {"Origin": "null"}, False),
        ("127.0.0.1", OWN | {"Origin": "http://127.0.0.1:3000"}, False),
        ("127.0.0.1", OWN | {"Origin": "https://site.example"}, False),
        ("127.0.0.1", OWN | {"X-Forwarded-For": "203.0.113.9"}, False),
    ],
)
def test_only_this_machines_own_page_is_served(peer, headers, is_served):
    assert is_own_page(make_mocked_request("POST", "/", headers).clone(remote=peer or "")) is is_served


def test_another_page_makes_no_route_ask_or_write(comfy, hosts):
    graph = workflow(loader("a.safetensors", hosts.hugging_face("a.safetensors", CONTENT)))
    [model] = listed(comfy, graph)
    hosts.hub.requests.clear()
    body = {"workflow": graph, "ask_hosts": True, "wanted": {model["key"]: model["offers"][0]["url"]}, "key": "a"}
    posts = [route.path.removeprefix("/comfy-bundle/") for route in comfy.routes if route.method != "GET"]
    assert [comfy.post(route, {"Origin": "https://site.example"}, **body).status_code for route in posts] == [403] * 3
    assert not hosts.hub.requests and not states(comfy) and not comfy.models.exists()


def test_listing_asks_no_host_unless_told_and_leaves_out_what_is_there_or_bypassed(comfy, hosts):
    url = hosts.hugging_face("a.safetensors", CONTENT)
    write(comfy.models, {"vae/there.safetensors": CONTENT})
    graph = workflow(loader("a.safetensors", url), loader("there.safetensors"), loader("off.safetensors", mode=4))
    assert [(model["name"], model["offers"]) for model in listed(comfy, graph, False)] == [("a.safetensors", None)]
    assert not hosts.hub.requests


def test_all_three_hosts_arrive_and_a_second_press_fetches_nothing_twice(comfy, hosts):
    urls = {
        "a.safetensors": hosts.hugging_face("a.safetensors", CONTENT),
        "sub/b.safetensors": hosts.civitai(5, "b.safetensors", CONTENT),
        "c.safetensors": hosts.modelscope("c.safetensors", CONTENT),
    }
    graph = workflow(*(loader(*pair) for pair in urls.items()))
    assert fetch(comfy, graph).ok and fetch(comfy, graph).ok
    until(lambda: states(comfy) == ["done"] * 3, 30)
    assert all((comfy.models / "vae" / name).read_bytes() == CONTENT for name in urls)
    assert listed(comfy, graph) == [] and len(hosts.cdn.requests) == 3


def test_a_model_that_arrives_during_the_search_is_not_missing(comfy, hosts, monkeypatch):
    def find_too_early(folders, model):
        write(comfy.models, {"vae/a.safetensors": CONTENT})
        return []

    monkeypatch.setattr(Folders, "find", find_too_early)
    assert listed(comfy, workflow(loader("a.safetensors", hosts.hugging_face("a.safetensors", CONTENT)))) == []


def test_another_host_is_never_asked_and_a_format_that_runs_code_is_refused(comfy, hosts):
    with Server() as other:
        other.files["/a.safetensors"] = CONTENT
        for name, url, reason in (
            ("a.safetensors", f"{other.url}/a.safetensors", "is not Hugging Face"),
            ("a.ckpt", hosts.hugging_face("a.ckpt", CONTENT), "can run code"),
        ):
            graph = workflow(loader(name, url))
            assert reason in listed(comfy, graph)[0]["offers"][0]["problem"]
            assert reason in fetch(comfy, graph).json()["error"]
        assert not other.requests and not hosts.cdn.requests and not comfy.models.exists()


def test_the_page_cannot_name_an_address_of_its_own(comfy, hosts):
    graph = workflow(loader("a.safetensors", hosts.hugging_face("a.safetensors", CONTENT)))
    wanted = {"vae/a.safetensors": hosts.hugging_face("b.safetensors", CONTENT)}
    assert comfy.post("models/fetch", workflow=graph, wanted=wanted).status_code == 400
    assert not states(comfy)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        *((name, "vae") for name in ("../../a.safetensors", "..\\a.safetensors", "C:/a.safetensors")),
        *(("a.safetensors", folder) for folder in ("..", "../custom_nodes", "C:\\Windows", "custom_nodes")),
    ],
)
def test_nothing_is_written_outside_the_model_folders(comfy, hosts, tmp_path, name, folder):
    url = hosts.hugging_face("a.safetensors", CONTENT)
    before, packs = snapshot(tmp_path), list(comfy.kinds["custom_nodes"][0])
    fetch(comfy, workflow(loader(name, url, folder)))
    until(lambda: not {"waiting", "running"} & {*states(comfy)}, 30)
    written = set(tmp_path.rglob("*.safetensors*"))
    assert written <= {comfy.models / "vae/a.safetensors"} and comfy.kinds["custom_nodes"][0] == packs
    assert before.items() <= snapshot(tmp_path).items()


def test_a_cancel_stops_one_that_waits_and_one_that_has_stalled(comfy, hosts):
    urls = {name: hosts.hugging_face(name, CONTENT) for name in ("a.safetensors", "b.safetensors")}
    for url in urls.values():
        hosts.cdn.faults[hosts.cdn_path(url)] = [stall_after(1000)]
    fetch(comfy, workflow(*(loader(*pair) for pair in urls.items())))
    until(lambda: hosts.cdn.requests, 30)
    assert sorted(states(comfy)) == ["running", "waiting"]
    for name in urls:
        comfy.post("models/cancel", key=f"vae/{name}")
    assert states(comfy) == ["cancelled"] * 2 and not list(comfy.models.rglob("*.safetensors"))


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"\xff", b'{"workflow": 3, "key": {}}'])
@pytest.mark.parametrize("route", ["models", "models/fetch", "models/cancel"])
def test_a_malformed_request_is_refused(comfy, route, body):
    answer = loopback.post(f"{comfy.address}/comfy-bundle/{route}", body, headers={"Origin": comfy.address})
    assert answer.status_code == 400 and answer.json()["error"]
