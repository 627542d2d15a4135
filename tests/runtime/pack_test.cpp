// Opening a pack: damage, trust and the choice of a variant.
#include <algorithm>
#include <cstring>
#include <fstream>

#include "kpack/ed25519.h"
#include "packer/pack_linker.h"
#include "packer/signing.h"
#include "schema/file_header.h"
#include "tests/catch.h"
#include "tests/loaded_pack.h"

namespace kpack::test {
namespace {

/// The first key pair of RFC 8032's test vectors.
constexpr PrivateKey private_key = {{0x9d, 0x61, 0xb1, 0x9d, 0xef, 0xfd, 0x5a, 0x60,
                                     0xba, 0x84, 0x4a, 0xf4, 0x92, 0xec, 0x2c, 0xc4,
                                     0x44, 0x49, 0xc5, 0x69, 0x7b, 0x32, 0x69, 0x19,
                                     0x70, 0x3b, 0xac, 0x03, 0x1c, 0xae, 0x7f, 0x60}};
constexpr PublicKey public_key = {0xd7, 0x5a, 0x98, 0x01, 0x82, 0xb1, 0x0a, 0xb7, 0xd5, 0x4b, 0xfe,
                                  0xd3, 0xc9, 0x64, 0x07, 0x3a, 0x0e, 0xe1, 0x72, 0xf3, 0xda, 0xa6,
                                  0x23, 0x25, 0xaf, 0x02, 0x1a, 0x68, 0xf7, 0x07, 0x51, 0x1a};

std::vector<std::byte> signed_copy(const LoadedPack& loaded) {
  return sign_pack({loaded.bytes().data(), loaded.size()}, private_key);
}

Fenced aligned_copy(Bytes pack) {
  Fenced copy(static_cast<size_t>(round_up(std::ssize(pack), segment_alignment)));
  std::ranges::copy(pack, copy.data());
  return copy;
}

void check_that_any_change_is_found(Bytes original,
                                    const std::function<bool(const std::byte*, size_t)>& is_sound) {
  const Fenced copy = aligned_copy(original);
  std::byte* bytes = copy.data();
  REQUIRE(is_sound(bytes, original.size()));
  for (size_t i = 0; i < original.size(); ++i) {
    const auto bit = static_cast<std::byte>(1 << i % 8);
    bytes[i] ^= bit;
    if (is_sound(bytes, original.size())) FAIL("a change to byte " << i << " passed");
    bytes[i] ^= bit;
    if (is_sound(bytes, i)) FAIL("the first " << i << " bytes passed");
  }
}

}  // namespace

TEST_CASE("any changed or missing byte of a pack is found") {
  const LoadedPack loaded(classifier(DimSpec::fixed(2)));
  const auto is_sound = [](const std::byte* bytes, size_t size) {
    kpack_pack pack;
    return kpack_open(&pack, bytes, size, nullptr) == KPACK_OK &&
           kpack_verify(&pack, nullptr) == KPACK_OK;
  };
  check_that_any_change_is_found({loaded.bytes().data(), loaded.size()}, is_sound);
  check_that_any_change_is_found(signed_copy(loaded), is_sound);
}

TEST_CASE("with a key, no altered pack even opens") {
  const LoadedPack loaded(classifier(DimSpec::fixed(2)));
  const kpack_hooks hooks = kpack_trust_key(public_key.data());
  kpack_pack pack;
  check_that_any_change_is_found(signed_copy(loaded), [&](const std::byte* bytes, size_t size) {
    return kpack_open_with_hooks(&pack, bytes, size, &hooks, nullptr) == KPACK_OK;
  });
  CHECK(kpack_open_with_hooks(&pack, loaded.bytes().data(), loaded.size(), &hooks, nullptr) ==
        KPACK_UNTRUSTED);
}

TEST_CASE("writing to a file does not change the pack whose signature was checked") {
  const std::vector<std::byte> bytes = signed_copy(LoadedPack(classifier(DimSpec::fixed(2))));
  const ScratchFolder folder;
  const std::string path = folder.path("signed.kpack");
  write_file(path, {bytes});
  const runtime::Pack pack(path, kpack_trust_key(public_key.data()));
  std::fstream(path, std::ios::in | std::ios::out) << std::string(bytes.size(), 'x');
  CHECK(std::memcmp(kpack_module_pack(pack.module())->bytes, bytes.data(), bytes.size()) == 0);
}

TEST_CASE("the cache hook gets the code of a pack that has passed its checks, and of no other") {
  const LoadedPack loaded(classifier(DimSpec::fixed(2)));
  using Images = std::vector<std::pair<const void*, size_t>>;
  Images images;
  kpack_hooks hooks = {};
  hooks.self = &images;
  hooks.synchronize_code = [](void* self, const void* code, size_t size) {
    static_cast<Images*>(self)->emplace_back(code, size);
  };
  kpack_pack pack;
  kpack_variant variant;
  std::byte* bytes = loaded.bytes().data();
  REQUIRE(kpack_open_with_hooks(&pack, bytes, loaded.size(), &hooks, nullptr) == KPACK_OK);
  REQUIRE(kpack_select(&pack, nullptr, kpack_host_cpu(), &variant, nullptr) == KPACK_OK);
  bytes[static_cast<const std::byte*>(variant.code) - bytes] ^= std::byte{1};
  CHECK(kpack_open_with_hooks(&pack, bytes, loaded.size(), &hooks, nullptr) == KPACK_DAMAGED);
  CHECK((images == Images{{variant.code, variant.code_size}}));
}

TEST_CASE("an entry's metadata keeps every byte, through a link too") {
  using namespace std::string_literals;
  const std::map<std::string, std::string> items = {
      {"author", "Zoë"}, {"empty", ""}, {"la\0bels"s, "cat\0dog\xff"s}};
  schema::EntryT entry;
  entry.name = "pets";
  for (const auto& [key, value] : items) {
    auto& property = *entry.metadata.emplace_back(std::make_unique<schema::PropertyT>());
    property.key = key;
    property.value = value;
  }
  const auto bytes_of = [](PackWriter& writer) {
    std::vector<std::byte> bytes;
    for (const Bytes part : writer.finish()) bytes.insert(bytes.end(), part.begin(), part.end());
    return bytes;
  };
  PackWriter first;
  first.add_entry(std::move(entry));
  const LoadedPack plain(classifier(DimSpec::fixed(2)));
  PackWriter linked =
      link_packs({{"first", bytes_of(first)}, {"plain", {plain.bytes().data(), plain.size()}}});
  const Fenced bytes = aligned_copy(bytes_of(linked));
  const runtime::Pack pack(bytes.data(), bytes.size());

  CHECK(pack.metadata("pets") == items);
  CHECK(pack.metadata("classify").empty());
  CHECK_THROWS_WITH(pack.metadata("cats"), mentions("no entry \"cats\""));
  const kpack_pack* opened = kpack_module_pack(pack.module());
  kpack_property property;
  REQUIRE(kpack_entry_metadata(opened, "pets", 0, &property, nullptr) == KPACK_OK);
  CHECK(std::strcmp(property.value, "Zoë") == 0);
  CHECK(kpack_entry_metadata(opened, "pets", 3, &property, nullptr) == KPACK_NOT_FOUND);
}

TEST_CASE("a malformed index with good checksums is refused or harmless") {
  const LoadedPack loaded(classifier({1, 8, "rows"}));
  std::byte* bytes = loaded.bytes().data();
  auto& header = *reinterpret_cast<schema::FileHeader*>(bytes);
  int refused = 0;
  for (size_t i = sizeof header; i < sizeof header + header.index_size; ++i) {
    for (const std::byte change : {std::byte{0x01}, std::byte{0x80}, std::byte{0xff}}) {
      bytes[i] ^= change;
      header.index_checksum = schema::checksum(&header + 1, header.index_size);
      header.header_checksum =
          schema::checksum(&header, offsetof(schema::FileHeader, header_checksum));
      kpack_pack pack;
      kpack_variant variant;
      if (kpack_open(&pack, bytes, loaded.size(), nullptr) == KPACK_OK &&
          kpack_select(&pack, nullptr, kpack_host_cpu(), &variant, nullptr) == KPACK_OK) {
        const Fenced memory(variant.context_size);
        kpack_context* context = nullptr;
        const kpack_shape shape = {2, {4, 3}};
        if (kpack_context_init(&variant, memory.data(), memory.size(), &context, nullptr) ==
            KPACK_OK)
          kpack_resize(context, &shape, 1, nullptr);
      } else {
        ++refused;
      }
      bytes[i] ^= change;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("a pack for another CPU, version or address is refused by name") {
  CompileOptions options;
  options.targets = {find_target("x86-64-v4").value(), find_target("x86-64-v2").value()};
  const LoadedPack loaded(classifier(DimSpec::fixed(2)), options);
  const kpack_pack* pack = kpack_module_pack(loaded.module());
  kpack_variant variant;
  kpack_error error;
  const auto chosen = [&](uint64_t features) {
    return kpack_select(pack, "classify", {KPACK_X86_64, features}, &variant, &error) == KPACK_OK
               ? variant.target
               : text_of(error);
  };
  CHECK(chosen(KPACK_FEATURE_X86_V2 | KPACK_FEATURE_X86_V3 | KPACK_FEATURE_X86_V4) == "x86-64-v4");
  CHECK(chosen(KPACK_FEATURE_X86_V2 | KPACK_FEATURE_X86_V3) == "x86-64-v2");
  CHECK(chosen(0) == "the pack is built for x86-64-v4, which this CPU cannot run");

  const Fenced odd(loaded.bytes().size() + 1);
  std::memcpy(odd.data(), loaded.bytes().data(), loaded.size());
  kpack_pack other;
  CHECK(kpack_open(&other, odd.data(), loaded.size(), &error) == KPACK_MISALIGNED);
  odd.data()[offsetof(schema::FileHeader, format)] = std::byte{9};
  CHECK(kpack_open(&other, odd.data(), loaded.size(), &error) == KPACK_UNSUPPORTED_VERSION);
  CHECK_THAT(text_of(error), mentions("format version 9"));
}

}  // namespace kpack::test
