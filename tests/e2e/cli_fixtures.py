"""Fixtures for the parityctl tests: shard sets, and a proxy that injects daemon faults."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest

from api_client import Api, serialize_message
from cli_shard_set import ShardSet
from conftest import Parityctl


class Proxy(grpc.GenericRpcHandler):
    """Forwards calls to a real daemon, except for the methods in `answers`.

    `answers` maps a method's name to a function that returns a status code, or the reply as a dict
    or as bytes. Its argument is a function that fetches the daemon's own reply. `priorities` holds
    the priority header of each call that can carry shards.
    """

    def __init__(self, daemon, address="127.0.0.1:0", tls=None):
        self.answers, self.priorities = {}, set()
        self.api = Api(daemon.address)
        self.server = grpc.server(ThreadPoolExecutor(8), handlers=[self],
                                  options=[("grpc.max_receive_message_length", -1)])
        port = (self.server.add_secure_port(address, tls) if tls
                else self.server.add_insecure_port(address))
        self.address = address.replace(":0", f":{port}")
        self.ctl = Parityctl(self.address)
        self.server.start()

    def service(self, call):
        name = call.method.rpartition("/")[2]
        if name.startswith(("Encode", "Reconstruct", "Verify")):
            self.priorities.add(dict(call.invocation_metadata).get("parityd-priority"))

        def handle_call(request, context):
            fetch = partial(self.api.channel.unary_unary(call.method), request)
            try:
                answer = self.answers[name](fetch) if name in self.answers else fetch()
            except grpc.RpcError as error:
                answer = error.code()
            if isinstance(answer, grpc.StatusCode):
                context.set_trailing_metadata([("parityd-answered", "1")])
                context.abort(answer, f"injected {answer.name}")
            if isinstance(answer, bytes):
                return answer
            return serialize_message(f"{name}Response", answer)

        return grpc.unary_unary_rpc_method_handler(handle_call)


@pytest.fixture
def start_proxy(daemon):
    relays = []

    def start(**options):
        relays.append(Proxy(daemon, **options))
        return relays[-1]

    yield start
    for started in relays:
        started.server.stop(None).wait()
        started.api.channel.close()


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


@pytest.fixture
def make_set(ctl, tmp_path):
    return lambda name="set", **options: ShardSet(ctl, tmp_path / name, **options)
