// The index says where each of a kernel's constants starts, but not where it ends. So a constants
// segment is cut at every start, and the pieces join one pool.
#include "packer/pack_linker.h"

#include <algorithm>

#include "packer/constant_pool.h"
#include "packer/pack_reader.h"
#include "packer/support/error.h"
#include "schema/file_header.h"

namespace kpack {
namespace {

using Variants = std::vector<schema::VariantT*>;

void check_index(bool is_sound) {
  if (!is_sound) throw Error("the pack's index is malformed");
}

bool is_constant(const schema::Tensor& tensor) {
  return tensor.space() == schema::Space::constants;
}

/// An offset that the dim program computes cannot change, and a device takes a whole segment.
bool can_move_constants(const schema::VariantT* variant) {
  return variant->soc.empty() && std::ranges::none_of(variant->tensors, [](const auto& tensor) {
           return is_constant(tensor) &&
                  (tensor.offset().actual() >= 0 || tensor.offset().capacity() >= 0);
         });
}

/// A piece ends with as much padding as its neighbour needed. With all of it, equal weights make
/// equal pieces.
uint64_t add_piece(Bytes piece, ConstantPool& pool) {
  const size_t left = piece.size() % segment_alignment;
  if (piece.size() < segment_alignment || left == 0) return pool.add(piece);
  std::vector<std::byte> padded(piece.size() + segment_alignment - left);
  std::ranges::copy(piece, padded.begin());
  return pool.add(padded);
}

void move_constants(Bytes segment, const Variants& variants, ConstantPool& pool) {
  struct Piece {
    bool has_tensor = false;
    uint64_t moved_to = 0;
  };
  std::map<uint64_t, Piece> pieces = {{0, {}}};  // By where they start.
  const auto piece_at = [&](uint64_t offset) -> auto& {
    check_index(offset <= segment.size());
    return *std::prev(pieces.upper_bound(offset));
  };
  for (const schema::VariantT* variant : variants) {
    for (const auto& kernel : variant->kernels) {
      for (const uint64_t offset : kernel->constant_offsets) pieces.try_emplace(offset);
    }
  }
  check_index(pieces.rbegin()->first <= segment.size());
  // A tensor may be a part of a constant, so its offset is no place to cut.
  for (const schema::VariantT* variant : variants) {
    for (const schema::Tensor& tensor : variant->tensors) {
      if (is_constant(tensor)) piece_at(tensor.offset().bound()).second.has_tensor = true;
    }
  }
  for (auto next = pieces.begin(); next != pieces.end();) {
    auto& [start, piece] = *next++;
    const uint64_t end = next != pieces.end() ? next->first : segment.size();
    const uint64_t lead = piece.has_tensor ? start % segment_alignment : 0;  // Keeps it aligned.
    piece.moved_to = add_piece(segment.first(end).subspan(start - lead), pool) + lead;
  }

  const auto moved = [&](uint64_t offset) {
    const auto& [start, piece] = piece_at(offset);
    return piece.moved_to + offset - start;
  };
  for (schema::VariantT* variant : variants) {
    for (const auto& kernel : variant->kernels)
      std::ranges::transform(kernel->constant_offsets, kernel->constant_offsets.begin(), moved);
    for (schema::Tensor& tensor : variant->tensors) {
      if (is_constant(tensor))
        tensor.mutable_offset().mutate_bound(static_cast<int64_t>(moved(tensor.offset().bound())));
    }
  }
}

class Linker {
 public:
  void add(Bytes pack, bool pools_constants) {
    const uint32_t alignment = reinterpret_cast<const schema::FileHeader*>(pack.data())->alignment;
    if (alignment > segment_alignment)
      throw Error("the pack is aligned to {} bytes, which needs a newer kpack to link", alignment);

    schema::IndexT index = read_index(pack);
    std::map<size_t, Variants> readers;
    for (const auto& entry : index.entries) {
      for (const auto& variant : entry->variants)
        readers[variant->constants_segment].push_back(variant.get());
    }
    std::vector<uint32_t> numbers;
    for (const schema::Segment& segment : index.segments) {
      const Bytes bytes = pack.subspan(segment.offset(), segment.size());
      const Variants& variants = readers[numbers.size()];
      if (pools_constants && segment.kind() == schema::SegmentKind::constants &&
          std::ranges::all_of(variants, can_move_constants)) {
        move_constants(bytes, variants, pool_);
        numbers.push_back(in_pool);
      } else {
        numbers.push_back(writer_.add_segment(segment.kind(), {bytes.begin(), bytes.end()}));
      }
    }
    for (auto& entry : index.entries) {
      for (const auto& variant : entry->variants) renumber(*variant, numbers);
      entries_.push_back(std::move(entry));
    }
  }

  PackWriter finish() {
    const uint32_t segment =
        pooled_.empty() ? 0 : writer_.add_segment(schema::SegmentKind::constants, pool_.take());
    for (schema::VariantT* variant : pooled_) variant->constants_segment = segment;
    for (const auto& entry : entries_) writer_.add_entry(std::move(*entry));
    return std::move(writer_);
  }

 private:
  static constexpr uint32_t in_pool = UINT32_MAX;

  void renumber(schema::VariantT& variant, const std::vector<uint32_t>& numbers) {
    const auto update = [&](uint32_t& segment, bool may_be_pooled) {
      check_index(segment < numbers.size() && (may_be_pooled || numbers[segment] != in_pool));
      segment = numbers[segment];
    };
    update(variant.code_segment, false);
    update(variant.constants_segment, true);
    for (const auto& kernel : variant.kernels) {
      if (kernel->tbe) update(kernel->tbe->segment, false);
    }
    if (variant.constants_segment == in_pool) pooled_.push_back(&variant);
  }

  PackWriter writer_;
  ConstantPool pool_;
  std::vector<std::unique_ptr<schema::EntryT>> entries_;
  Variants pooled_;
};

}  // namespace

PackWriter link_packs(const std::vector<NamedPack>& packs) {
  Linker linker;
  // A lone pack has each weight once already.
  for (const NamedPack& pack : packs)
    within(pack.name, [&] { linker.add(pack.bytes, packs.size() > 1); });
  return linker.finish();
}

}  // namespace kpack
