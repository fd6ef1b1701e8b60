// Encodes a stripe, then reconstructs two of its shards from the others.
//
//   cc -std=c23 round_trip.c $(pkg-config --cflags --libs parityd) -o round_trip
//   ./round_trip [ADDRESS]
#include <parityd/parityd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int DATA = 4;
constexpr int PARITY = 2;
constexpr int SHARDS = DATA + PARITY;
constexpr int LOST = 2;
constexpr int SHARD_BYTES = 1 << 20;

[[noreturn]] static void fail(const char* message) {
  fprintf(stderr, "round_trip: %s\n", message);
  exit(1);
}

int main(int argc, char** argv) {
  parityd_tune_process();
  parityd_error error;
  parityd_client* client;
  const parityd_client_options client_options = {.size = sizeof(client_options),
                                                 .address = argc > 1 ? argv[1] : nullptr};
  if (parityd_connect(&client_options, &client, &error)) fail(error.message);

  // Any memory works, but shared memory avoids every copy. It requires a Unix socket.
  const size_t bytes = (SHARDS + LOST) * SHARD_BYTES;
  parityd_buffer* buffer;
  parityd_buffer_allocate(client, bytes, &buffer, nullptr);
  uint8_t (*shard)[SHARD_BYTES] = buffer ? parityd_buffer_bytes(buffer) : malloc(bytes);
  if (!shard) fail("out of memory");
  for (int i = 0; i < DATA; ++i) {
    for (int column = 0; column < SHARD_BYTES; ++column) shard[i][column] = (uint8_t)rand();
  }

  const parityd_code code = {.name = "leopard16", .data_shards = DATA, .parity_shards = PARITY};
  const parityd_call_options call = {.size = sizeof(call), .timeout_ms = 30000};
  const uint8_t* data[DATA] = {shard[0], shard[1], shard[2], shard[3]};
  uint8_t* parity[PARITY] = {shard[4], shard[5]};
  const parityd_encode_stripe stripe = {SHARD_BYTES, data, parity};
  if (parityd_encode(client, &code, &stripe, &call, &error)) fail(error.message);

  const parityd_input given[DATA] = {{1, shard[1]}, {2, shard[2]}, {4, shard[4]}, {5, shard[5]}};
  const parityd_output wanted[LOST] = {{0, shard[SHARDS]}, {3, shard[SHARDS + 1]}};
  const parityd_reconstruct_stripe damaged = {SHARD_BYTES, given, DATA, wanted, LOST};
  if (parityd_reconstruct(client, &code, &damaged, &call, &error)) fail(error.message);

  for (int i = 0; i < LOST; ++i) {
    if (memcmp(wanted[i].bytes, shard[wanted[i].index], SHARD_BYTES) != 0) fail("shards differ");
  }
  printf("rebuilt shards 0 and 3 in %s memory\n", buffer ? "shared" : "private");

  if (!buffer) free(shard);
  parityd_buffer_free(buffer);
  parityd_disconnect(client);
  return 0;
}
