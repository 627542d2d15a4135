#include "packer/keys.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/raw_ostream.h>
#include <sodium.h>

#include <algorithm>

#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack {
namespace {

using namespace std::string_view_literals;
using KeyBytes = std::array<uint8_t, 32>;

/// The DER encoding of an Ed25519 key is always the same prefix, and then its 32 bytes.
struct KeyForm {
  std::string_view name;
  std::string_view label;
  std::string_view prefix;
  unsigned permissions;
};
constexpr KeyForm public_form = {"public", "PUBLIC KEY",
                                 "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"sv, 0666};
constexpr KeyForm private_form = {
    "private", "PRIVATE KEY", "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"sv,
    0600};

constexpr std::string_view pem_start = "-----BEGIN ";

std::string begin_line(const KeyForm& form) {
  return fmt::format("{}{}-----", pem_start, form.label);
}
std::string end_line(const KeyForm& form) { return fmt::format("-----END {}-----", form.label); }

std::string describe_contents(std::string_view text) {
  const size_t at = text.find(pem_start);
  if (at == std::string_view::npos) return "no PEM block";
  const std::string_view label = text.substr(at + pem_start.size(), 64);
  return fmt::format("a PEM \"{}\"", label.substr(0, label.find_first_of("-\r\n")));
}

KeyBytes read_key(const std::filesystem::path& path, const KeyForm& form) {
  const std::string text = read_file(path, 1 << 20);
  const auto refusal = [&](const std::string& found) {
    return Error("{}: expected an Ed25519 {} key, but found {}", path.string(), form.name, found);
  };
  const size_t begin = text.find(begin_line(form));
  if (begin == std::string::npos) throw refusal(describe_contents(text));
  const size_t first = begin + begin_line(form).size();
  const size_t last = text.find(end_line(form), first);
  std::string der(text.size(), 0);
  size_t size = 0;
  if (last == std::string::npos ||
      sodium_base642bin(reinterpret_cast<uint8_t*>(der.data()), der.size(), &text[first],
                        last - first, " \t\r\n", &size, nullptr,
                        sodium_base64_VARIANT_ORIGINAL) != 0) {
    throw refusal("a damaged PEM block");
  }
  KeyBytes key;
  if (size != form.prefix.size() + key.size() || !der.starts_with(form.prefix))
    throw refusal("a key of another kind");
  std::copy_n(&der[form.prefix.size()], key.size(), key.begin());
  return key;
}

std::string encode_key(const KeyBytes& key, const KeyForm& form) {
  std::vector<uint8_t> der(form.prefix.begin(), form.prefix.end());
  der.insert(der.end(), key.begin(), key.end());
  char line[65];  // Both forms fit on one.
  sodium_bin2base64(line, sizeof line, der.data(), der.size(), sodium_base64_VARIANT_ORIGINAL);
  return fmt::format("{}\n{}\n{}\n", begin_line(form), line, end_line(form));
}

void write_new_key(const std::filesystem::path& path, const KeyBytes& key, const KeyForm& form) {
  namespace fs = llvm::sys::fs;
  int file = -1;
  std::error_code problem =
      fs::openFileForWrite(path.string(), file, fs::CD_CreateNew, fs::OF_None, form.permissions);
  if (!problem) {
    llvm::raw_fd_ostream out(file, true);
    out << encode_key(key, form);
    out.close();
    problem = out.error();
    out.clear_error();
    if (problem) std::filesystem::remove(path);
  }
  if (problem) throw Error("cannot write {}: {}", path.string(), problem.message());
}

}  // namespace

PublicKey read_public_key(const std::filesystem::path& path) { return read_key(path, public_form); }

PrivateKey read_private_key(const std::filesystem::path& path) {
  return {read_key(path, private_form)};
}

PublicKey generate_keys(const std::filesystem::path& private_path,
                        const std::filesystem::path& public_path) {
  if (sodium_init() < 0) throw Error("libsodium cannot start");
  KeyBytes seed;
  randombytes_buf(seed.data(), seed.size());
  PublicKey public_key;
  uint8_t expanded[crypto_sign_ed25519_SECRETKEYBYTES];
  crypto_sign_ed25519_seed_keypair(public_key.data(), expanded, seed.data());

  write_new_key(private_path, seed, private_form);
  try {
    write_new_key(public_path, public_key, public_form);
  } catch (const Error&) {
    std::filesystem::remove(private_path);
    throw;
  }
  return public_key;
}

}  // namespace kpack
