// The map's table: open addressing with linear probing, and tombstones for erased keys. Saved
// models hold these bits, so the layout and the hash function are part of the file format.

#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/common/portable.h"

namespace sceneops::hash_ops {

// `meta` starts with the format version plus a magic number, the seal. A moving average of a
// model's buffers, in floats or in integers, changes that value, and so is detected.
constexpr int64_t kFormatVersion = 2;
constexpr int64_t kSeal = int64_t{0x5ce9e0b5} << 32;
constexpr int64_t kSealedVersion = kSeal + kFormatVersion;
// Version 1 is the same table without the seal. The compact form has this version too.
constexpr int64_t kFirstVersion = 1;
constexpr int64_t kMaxCapacity = (int64_t{1} << 31) - 3;
constexpr int64_t kMaxDim = 1 << 24;

// Live keys fill at most half of the slots and tombstones a quarter, so a batch that fits the
// capacity always finds room.
constexpr int64_t slots_for(int64_t capacity) {
  return max<int64_t>(4, 2 * capacity);
}

struct Meta {
  int64_t version;
  int64_t size;
  int64_t tombstones;
  int64_t max_probes;  // No key needs more probes than this, so no search makes more.
  int64_t failed_inserts;

  SCENEOPS_INLINE bool has_known_version() const {
    return version == kSealedVersion || version == kFirstVersion;
  }

  SCENEOPS_INLINE bool is_valid(int64_t capacity, int64_t slots) const {
    return has_known_version() && is_inside(size, capacity + 1) &&
           is_inside(tombstones, slots / 4 + 1) && is_inside(max_probes, slots + 1);
  }
};

// A rehash that meets a key twice sets `tombstones` to this, so that later calls refuse the map.
constexpr int64_t kHoldsAKeyTwice = -1;

constexpr int64_t kMetaValues = sizeof(Meta) / sizeof(int64_t);

// A slot's `ref` is empty, a tombstone, or kFirstIndex + its key's index. So no key is a sentinel.
constexpr uint32_t kEmpty = 0;
constexpr uint32_t kTombstone = 1;
constexpr uint32_t kFirstIndex = 2;

// A key is a row of 32-bit words, and a slot holds up to kInline of them. For longer keys kInline
// is 0: the slot holds 32 bits of the hash, the tag, and a match is confirmed against `keys`.
template <int kInline>
constexpr int kStored = max(kInline, 1);

constexpr int kMaxInline = 7;

constexpr int inline_words(int64_t words) {
  return words == 1 ? 1 : words <= 3 ? 3 : words <= kMaxInline ? kMaxInline : 0;
}

constexpr int slot_width(int64_t words) {
  return 1 + max(inline_words(words), 1);
}

// Returns run(kInline), as a compile-time constant, for keys of so many words.
template <class Run>
auto dispatch_layout(int words, Run run) {
  switch (inline_words(words)) {
    case 1:
      return run(std::integral_constant<int, 1>());
    case 3:
      return run(std::integral_constant<int, 3>());
    case kMaxInline:
      return run(std::integral_constant<int, kMaxInline>());
    default:
      return run(std::integral_constant<int, 0>());
  }
}

constexpr int kSlotAlignment = 16;

template <int kInline>
struct alignas(min(4 + 4 * kStored<kInline>, kSlotAlignment)) Slot {
  uint32_t ref;
  uint32_t stored[kStored<kInline>];
};

template <int kInline>
struct Key {
  uint32_t stored[kStored<kInline>];
  uint32_t home;  // The first slot to probe.
  uint32_t tag;   // Other bits of the hash.
  const uint32_t* row;

  SCENEOPS_INLINE Slot<kInline> slot(uint32_t ref) const {
    Slot<kInline> slot{ref, {}};
    for (int i = 0; i < kStored<kInline>; ++i) slot.stored[i] = stored[i];
    return slot;
  }
};

SCENEOPS_INLINE uint64_t hash_of(const uint32_t* words, int count) {
  uint64_t hash = 0x243f6a8885a308d3;
  for (int i = 0; i < count; i += 2) {
    const uint64_t high = i + 1 < count ? words[i + 1] : 0;
    hash = (hash ^ (high << 32 | words[i])) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  hash *= 0xbf58476d1ce4e5b9;
  return (hash ^ hash >> 29) * 0x94d049bb133111eb;
}

constexpr int kNoIndex = -1;

struct Hit {
  uint32_t slot;
  int index;
};

// Pinned host memory. A kernel that the host does not wait for reports an error by writing the
// address of its map's `meta` here, and the next call on that map raises.
struct ErrorFlags {
  const Meta* corrupt;
  const Meta* overflowed;
};

// The kernels' view of a map. Only `slots`, `keys` and `meta` are needed to find keys.
struct Table {
  void* slots;
  uint32_t* keys;
  uint8_t* live;
  int* heap;
  Meta* meta;
  uint32_t slot_count;
  int capacity;
  int words;
  volatile ErrorFlags* errors;  // May be null.

  template <int kInline>
  SCENEOPS_INLINE Slot<kInline>* slot_at(uint32_t slot) const {
    return static_cast<Slot<kInline>*>(slots) + slot;
  }

  SCENEOPS_INLINE uint32_t next(uint32_t slot) const {
    return slot + 1 == slot_count ? 0 : slot + 1;
  }

  SCENEOPS_INLINE uint32_t* key_row(int index) const { return keys + int64_t{index} * words; }

  // kNoIndex unless the ref is a live one within the capacity.
  SCENEOPS_INLINE int index_of(uint32_t ref) const {
    return is_inside(ref - kFirstIndex, capacity) ? static_cast<int>(ref - kFirstIndex) : kNoIndex;
  }

  // Whether this copy of `meta` is valid. If not, it flags the error.
  SCENEOPS_INLINE bool accepts(const Meta& now) const {
    const bool is_valid = now.is_valid(capacity, slot_count);
    if (!is_valid && errors != nullptr) errors->corrupt = meta;
    return is_valid;
  }

  // The most probes that a search needs. 0 for a corrupt map or a later format: all keys miss.
  SCENEOPS_INLINE uint32_t max_probes() const {
    const Meta now = *meta;
    return accepts(now) ? static_cast<uint32_t>(now.max_probes) : 0;
  }

  template <int kInline>
  SCENEOPS_INLINE Key<kInline> key_of(const uint32_t* row) const {
    Key<kInline> key{{}, 0, 0, row};
    for (int i = 0; i < kInline; ++i) key.stored[i] = i < words ? row[i] : 0;
    const uint64_t hash = kInline > 0 ? hash_of(key.stored, kInline) : hash_of(row, words);
    key.tag = static_cast<uint32_t>(hash);
    if constexpr (kInline == 0) key.stored[0] = key.tag;
    key.home = static_cast<uint32_t>((hash >> 32) * slot_count >> 32);
    return key;
  }

  template <int kInline>
  SCENEOPS_INLINE bool is_row(const Key<kInline>& key, const uint32_t* row) const {
    uint32_t differences = 0;
    if constexpr (kInline > 0) {
      for (int i = 0; i < kInline; ++i) differences |= key.stored[i] ^ (i < words ? row[i] : 0);
    } else {
      for (int i = 0; i < words; ++i) differences |= key.row[i] ^ row[i];
    }
    return differences == 0;
  }

  // The key's index if this slot holds it.
  template <int kInline>
  SCENEOPS_INLINE int match(const Slot<kInline>& slot, const Key<kInline>& key) const {
    uint32_t differences = 0;
    for (int i = 0; i < kStored<kInline>; ++i) differences |= slot.stored[i] ^ key.stored[i];
    const int index = differences == 0 ? index_of(slot.ref) : kNoIndex;
    if constexpr (kInline == 0) {
      if (index != kNoIndex && !is_row(key, key_row(index))) return kNoIndex;
    }
    return index;
  }

  template <int kInline>
  SCENEOPS_INLINE Hit find(const Key<kInline>& key, uint32_t probes) const {
    for (uint32_t place = key.home; probes > 0; --probes, place = next(place)) {
      const Slot<kInline> slot = *slot_at<kInline>(place);
      const int index = match(slot, key);
      if ((index != kNoIndex) | (slot.ref == kEmpty)) return {place, index};
    }
    return {0, kNoIndex};
  }

  template <int kInline>
  SCENEOPS_INLINE void add(const Key<kInline>& key, uint32_t place, int index) const {
    *slot_at<kInline>(place) = key.slot(index + kFirstIndex);
    uint32_t* const row = key_row(index);
    if constexpr (kInline > 0) {
      for (int i = 0; i < kInline; ++i) {
        if (i < words) row[i] = key.stored[i];
      }
    } else {
      for (int i = 0; i < words; ++i) row[i] = key.row[i];
    }
    live[index] = 1;
  }

  // Leaves `ref` in the slot. The index may be kNoIndex.
  template <int kInline>
  SCENEOPS_INLINE void remove(uint32_t place, int index, uint32_t ref) const {
    *slot_at<kInline>(place) = {ref, {}};
    if (index == kNoIndex) return;
    for (int i = 0; i < words; ++i) key_row(index)[i] = 0;
    live[index] = 0;
  }
};

}  // namespace sceneops::hash_ops
