// A small storage node. It stores each object in six directories, which represent disks, and can
// read it from any four.
//
//   storage_node ADDRESS ROOT put NAME < FILE
//   storage_node ADDRESS ROOT get NAME > FILE
//   storage_node ADDRESS ROOT repair NAME
//
// Reconstruction does not detect a corrupt shard, and requires the code that encoded the stripe, so
// each shard file starts with a manifest that has the code and the checksums of all shards.
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "parityd/client.h"

namespace {

namespace fs = std::filesystem;

constexpr uint32_t kDisks = 6;
constexpr uint64_t kShardBytesMultiple = 64;  // Suits every code.

struct Manifest {
  char code_name[32] = "leopard16";
  uint32_t data_shards = 4;
  uint32_t parity_shards = kDisks - data_shards;
  uint64_t object_bytes = 0;
  uint64_t shard_bytes = 0;
  std::array<uint64_t, kDisks> shard_checksums{};
  uint64_t manifest_checksum = 0;

  parityd::Code code() const { return {code_name, data_shards, parity_shards}; }
};

uint64_t ComputeChecksum(const void* bytes, size_t size, uint64_t before = 0) {
  return crc64_ecma_refl(before, static_cast<const uint8_t*>(bytes), size);
}

// Covers the name too, so that another object's shard is never accepted.
uint64_t ComputeChecksum(const Manifest& manifest, const std::string& name) {
  return ComputeChecksum(&manifest, offsetof(Manifest, manifest_checksum),
                         ComputeChecksum(name.data(), name.size()));
}

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

void SyncPath(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY);
  const bool synced = file >= 0 && fsync(file) == 0;
  close(file);
  if (!synced) throw std::runtime_error("cannot sync " + path.string());
}

// One object's shards, contiguous, and in shared memory if the daemon is on this host, so that its
// GPU works on them in place. A real node keeps a pool of these, since allocation is slow.
class Stripe {
 public:
  Stripe(parityd::Client& client, size_t shard_bytes) : shard_bytes_(shard_bytes) {
    if (auto shared = client.AllocateShared(kDisks * shard_bytes); shared.ok()) {
      shared_ = *std::move(shared);
    } else {
      private_.resize(kDisks * shard_bytes);
    }
  }

  char* chars(uint32_t index) { return reinterpret_cast<char*>(shard(index).data()); }
  uint64_t ComputeShardChecksum(uint32_t index) {
    return ComputeChecksum(chars(index), shard_bytes_);
  }
  parityd::MutableBytes shard(uint32_t index) {
    const parityd::MutableBytes all = shared_ ? shared_->bytes() : private_;
    return all.subspan(index * shard_bytes_, shard_bytes_);
  }

 private:
  size_t shard_bytes_;
  std::unique_ptr<parityd::SharedBuffer> shared_;
  std::vector<uint8_t> private_;
};

class Object {
 public:
  Object(parityd::Client& client, fs::path root, std::string name)
      : client_(client), root_(std::move(root)), name_(std::move(name)) {
    if (name_.empty() || name_.starts_with('.') || name_.contains('/')) {
      throw std::runtime_error("NAME is \"" + name_ +
                               "\"; expected a file name without a leading dot");
    }
  }

  void Put(const std::string& content) {
    // Overwriting in place could leave too few shards of either version after a crash.
    for (uint32_t index = 0; index < kDisks; ++index) {
      if (fs::exists(GetShardPath(index))) throw std::runtime_error(name_ + " already exists");
    }
    Manifest manifest{.object_bytes = content.size()};
    manifest.shard_bytes =
        (content.size() / manifest.data_shards / kShardBytesMultiple + 1) * kShardBytesMultiple;
    Stripe stripe(client_, manifest.shard_bytes);
    content.copy(stripe.chars(0), content.size());

    std::vector<parityd::Bytes> data;
    std::vector<parityd::MutableBytes> parity;
    for (uint32_t index = 0; index < kDisks; ++index) {
      if (index < manifest.data_shards) {
        data.emplace_back(stripe.shard(index));
      } else {
        parity.push_back(stripe.shard(index));
      }
    }
    ThrowIfError(client_.Encode(manifest.code(), data, parity, {.timeout = absl::Seconds(30)}));

    for (uint32_t index = 0; index < kDisks; ++index) {
      manifest.shard_checksums[index] = stripe.ComputeShardChecksum(index);
    }
    manifest.manifest_checksum = ComputeChecksum(manifest, name_);
    for (uint32_t index = 0; index < kDisks; ++index) WriteShard(manifest, stripe, index);
  }

  std::string Get() {
    const Manifest manifest = ReadManifest();
    Stripe stripe(client_, manifest.shard_bytes);
    ReadAndReconstruct(manifest, stripe, parityd::Priority::kForeground);
    return {stripe.chars(0), manifest.object_bytes};
  }

  void Repair() {
    const Manifest manifest = ReadManifest();
    Stripe stripe(client_, manifest.shard_bytes);
    for (const parityd::OutputShard& lost :
         ReadAndReconstruct(manifest, stripe, parityd::Priority::kBackground)) {
      WriteShard(manifest, stripe, lost.index);
      std::cout << "rebuilt shard " << lost.index << '\n';
    }
  }

 private:
  fs::path GetShardPath(uint32_t index) const {
    return root_ / ("disk" + std::to_string(index)) / name_;
  }

  bool ReadManifest(std::ifstream& file, Manifest& manifest) const {
    return file.read(reinterpret_cast<char*>(&manifest), sizeof(manifest)) &&
           manifest.manifest_checksum == ComputeChecksum(manifest, name_);
  }

  Manifest ReadManifest() const {
    for (uint32_t index = 0; index < kDisks; ++index) {
      std::ifstream file(GetShardPath(index), std::ios::binary);
      if (Manifest manifest; ReadManifest(file, manifest)) return manifest;
    }
    throw std::runtime_error("no disk has " + name_);
  }

  // Reads the intact shards into `stripe`, and rebuilds and returns the others.
  std::vector<parityd::OutputShard> ReadAndReconstruct(const Manifest& manifest, Stripe& stripe,
                                                       parityd::Priority priority) {
    std::vector<parityd::InputShard> intact;
    std::vector<parityd::OutputShard> lost;
    for (uint32_t index = 0; index < kDisks; ++index) {
      std::ifstream file(GetShardPath(index), std::ios::binary);
      if (Manifest copy; ReadManifest(file, copy) &&
                         file.read(stripe.chars(index), manifest.shard_bytes) &&
                         stripe.ComputeShardChecksum(index) == manifest.shard_checksums[index]) {
        intact.push_back({index, stripe.shard(index)});
      } else {
        lost.push_back({index, stripe.shard(index)});
      }
    }
    if (lost.empty()) return lost;

    ThrowIfError(client_.Reconstruct(manifest.code(), intact, lost, {.priority = priority}));
    for (const parityd::OutputShard& shard : lost) {
      if (stripe.ComputeShardChecksum(shard.index) != manifest.shard_checksums[shard.index]) {
        throw std::runtime_error(name_ + ": a rebuilt shard fails its checksum");
      }
    }
    return lost;
  }

  // Replaces the file atomically.
  void WriteShard(const Manifest& manifest, Stripe& stripe, uint32_t index) const {
    const fs::path disk = GetShardPath(index).parent_path();
    const fs::path temporary_path = disk / ("." + name_);
    if (fs::create_directories(disk)) SyncPath(root_);
    std::ofstream file(temporary_path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&manifest), sizeof(manifest));
    file.write(stripe.chars(index), manifest.shard_bytes);
    file.close();
    if (!file) throw std::runtime_error("cannot write " + temporary_path.string());
    SyncPath(temporary_path);
    fs::rename(temporary_path, GetShardPath(index));
    SyncPath(disk);
  }

  parityd::Client& client_;
  fs::path root_;
  std::string name_;
};

std::string ReadInput() {
  std::string content;
  std::array<char, 65536> block{};
  while (const size_t size = std::fread(block.data(), 1, block.size(), stdin)) {
    content.append(block.data(), size);
  }
  if (std::ferror(stdin)) throw std::runtime_error("cannot read standard input");
  return content;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string command = argc == 5 ? argv[3] : "";
  if (command != "put" && command != "get" && command != "repair") {
    throw std::runtime_error("usage: storage_node ADDRESS ROOT put|get|repair NAME");
  }
  const auto client = parityd::Client::Connect({.address = argv[1]});
  ThrowIfError(client.status());

  Object object(**client, argv[2], argv[4]);
  if (command == "put") object.Put(ReadInput());
  if (command == "get") std::cout << object.Get();
  if (command == "repair") object.Repair();
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "storage_node: " << error.what() << '\n';
  return 1;
}
