"""Runs a gRPC server at the first address, and calls it through the sidecar at the second."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def handle_echo(request, context):
    context.set_trailing_metadata([("sum-bin", bytes([0, len(request) % 256]))])
    return request


def handle_chat(requests, _context):
    for request in requests:
        yield request.upper()


def handle_fail(_request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such 100% thing")


def get_error(call):
    try:
        call(b"")
    except grpc.RpcError as error:
        return error.code(), error.details()
    raise AssertionError("the call succeeded")


upstream_address, sidecar_address = sys.argv[1:]
server = grpc.server(ThreadPoolExecutor(4))
handlers = {
    "Echo": grpc.unary_unary_rpc_method_handler(handle_echo),
    "Limited": grpc.unary_unary_rpc_method_handler(handle_echo),
    "Chat": grpc.stream_stream_rpc_method_handler(handle_chat),
    "Fail": grpc.unary_unary_rpc_method_handler(handle_fail),
}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("shop.Shop", handlers)])
server.add_insecure_port(upstream_address)
server.start()
channel = grpc.insecure_channel(sidecar_address, [("grpc.enable_http_proxy", 0)])

large_message = bytes(3_000_001)
response, call = channel.unary_unary("/shop.Shop/Echo").with_call(large_message)
assert response == large_message
assert dict(call.trailing_metadata())["sum-bin"] == bytes([0, len(large_message) % 256])

# Each message is sent only after the response to the previous one, so buffering would deadlock.
request_queue: queue.Queue[bytes | None] = queue.Queue()
responses = channel.stream_stream("/shop.Shop/Chat")(iter(request_queue.get, None))
for message in (b"one", b"two", b"three"):
    request_queue.put(message)
    assert next(responses) == message.upper()
request_queue.put(None)
assert list(responses) == []

not_found_error = get_error(channel.unary_unary("/shop.Shop/Fail"))
assert not_found_error == (grpc.StatusCode.NOT_FOUND, "no such 100% thing")

call_limited = channel.unary_unary("/shop.Shop/Limited")
assert call_limited(b"first") == b"first"
rejection = get_error(call_limited)
assert rejection == (grpc.StatusCode.RESOURCE_EXHAUSTED, "the limit of rule limited was reached")

server.stop(None).wait()
assert get_error(channel.unary_unary("/shop.Shop/Echo"))[0] == grpc.StatusCode.UNAVAILABLE
print("all assertions passed")
