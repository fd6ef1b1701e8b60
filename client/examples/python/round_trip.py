"""Encodes a stripe and reconstructs two shards, with code generated from parityd.proto.

    protoc -I /usr/include --python_out=. --grpc_out=. \
        --plugin=protoc-gen-grpc="$(which grpc_python_plugin)" parityd/v1/parityd.proto
    PYTHONPATH=. python3 round_trip.py [ADDRESS]
"""

import os
import sys

import grpc  # type: ignore[import-untyped]
from parityd.v1 import parityd_pb2 as pb, parityd_pb2_grpc as rpc  # type: ignore[import-not-found]

SOCKET = "/run/parityd/socket"
default_address = f"unix:{SOCKET}" if os.access(SOCKET, os.W_OK) else "127.0.0.1:7316"
address = sys.argv[1] if len(sys.argv) > 1 else default_address
# By default a gRPC client accepts responses of at most 4 MiB.
with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
    coder = rpc.CoderServiceStub(channel)
    code = pb.Code(name="leopard16", data_shards=4, parity_shards=2)
    data = [pb.Shard(index=i, data=os.urandom(4 << 20)) for i in range(4)]
    parity = coder.Encode(pb.EncodeRequest(code=code, shards=data), timeout=30).shards

    lost = [0, 3]
    survivors = [shard for shard in (*data, *parity) if shard.index not in lost]
    reply = coder.Reconstruct(
        pb.ReconstructRequest(code=code, shards=survivors, wanted=lost), timeout=30)

if [shard.data for shard in reply.shards] != [data[i].data for i in lost]:
    sys.exit("shards differ")
print("rebuilt shards 0 and 3 on", reply.device)
