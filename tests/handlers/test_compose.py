import pytest

from inferwire.handlers import answer, match, observe, refuse, rewrite, route
from inferwire.testing import scripted_runtime

HEADERS = {"accept": "*/*", "x-vendor-key": "secret-value"}


async def echo_request(exchange):
    await exchange.respond(200, exchange.headers, exchange.url)


async def send_request(handler, url="https://first.test/v1/chat", **fields):
    async with scripted_runtime(handler) as runtime:
        return await runtime.request(url, **fields)


@pytest.mark.parametrize(
    ("to", "keep", "trusted"),
    [
        ("https://first.test:443/v2", False, True),
        ("https://second.test/v2", True, True),
        ("https://second.test/v2", False, False),
        ("https://first.test:8443/v2", False, False),
        ("http://first.test/v2", False, False),
    ],
)
async def test_credentials_stay_with_their_origin(to, keep, trusted):
    handler = rewrite(echo_request, to=to, strip="/v1/", keep_credentials=keep)
    url = "https://first.test/v1/chat?key=secret-value&api-version=2"
    response = await send_request(handler, url, headers=HEADERS)
    query = "key=secret-value&api-version=2" if trusted else "api-version=2"
    assert response.body.decode() == f"{to}/chat?{query}"
    assert list(response.headers) == (list(HEADERS) if trusted else ["accept"])


async def test_a_websocket_keeps_its_kind_of_scheme():
    handler = rewrite(echo_request, to="https://second.test/base/?team=a")
    response = await send_request(handler, "ws://first.test/v1", transport="websocket")
    assert response.body == b"wss://second.test/base/v1?team=a"


async def test_strip_takes_whole_segments_only():
    response = await send_request(rewrite(echo_request, to="https://second.test", strip="/v"))
    assert response.status == 400
    assert "does not begin with /v" in response.json()["error"]["message"]


async def test_strip_needs_no_leading_slash():
    response = await send_request(rewrite(echo_request, to="https://second.test", strip="v1"))
    assert response.body == b"https://second.test/chat"


async def test_a_trailing_dot_does_not_bypass_a_route():
    handler = route((match(host="first.test"), refuse("no")), default=echo_request)
    assert (await send_request(handler, "https://FIRST.test./v1")).status == 400


async def test_headers_are_set_and_removed_in_any_case():
    handler = rewrite(echo_request, headers={"X-Vendor-Key": None, "Accept": ["a", "b"]})
    assert (await send_request(handler, headers=HEADERS)).headers == {"accept": ["a", "b"]}


async def test_a_malformed_key_is_named_and_not_quoted():
    response = await send_request(
        rewrite(echo_request, headers={"authorization": "Bearer made-up\n"})
    )
    assert response.status == 400
    assert b"authorization" in response.body
    assert b"made-up" not in response.body


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"host": "FIRST.*"}, True),
        ({"host": "first"}, False),
        ({"transport": "http", "agent_id": "r??t"}, True),
        ({"transport": "websocket", "agent_id": "root"}, False),
        ({"parent_agent_id": None}, True),
        ({"parent_agent_id": "*"}, False),
        ({"agent_id": None}, False),
    ],
)
async def test_match(patterns, expected):
    handler = route((match(**patterns), answer("yes")), default=refuse("no", 422))
    assert (await send_request(handler, agent_id="root")).status == (200 if expected else 422)


def test_match_names_a_misspelt_field():
    with pytest.raises(TypeError, match="cannot match on agent:"):
        match(agent="root")


async def test_observers_nest_and_see_the_response_in_order():
    seen = []
    inner = observe(answer("text", 201, {"A": "b"}), on_data=lambda _, data: seen.append(data))
    await send_request(observe(inner, on_head=lambda _, *head: seen.append(head)))
    assert seen == [(201, {"a": ["b"]}), "text"]


async def test_observers_see_a_refusal():
    seen = []
    response = await send_request(
        observe(refuse("no"), on_head=lambda _, status, __: seen.append(status))
    )
    assert seen == [response.status] == [400]
