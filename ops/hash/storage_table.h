// A side table that attaches a value to a tensor. It is keyed by storage, so all views and aliases
// of a tensor share one entry.

#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>

#include <unordered_map>

namespace sceneops {

// False for fake, functional and functorch tensors, and for those on Meta.
inline bool has_own_memory(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  return (keys & at::kTensorSubclassLike).empty() && !keys.has(c10::DispatchKey::Meta);
}

// Its version counter, or 0 for an inference tensor, which has none.
inline int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

// It keeps no tensor's memory alive, and is not thread-safe.
template <class Value>
class StorageTable {
 public:
  Value& operator[](const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    const c10::StorageImpl* const key = storage.unsafeGetStorageImpl();
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second.value;
    if (entries_.size() >= cleanup_size_) drop_expired();
    return entries_.emplace(key, Entry{storage.getWeakStorageImpl(), {}}).first->second.value;
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const auto& [key, entry] : entries_) {
      if (!entry.storage.expired()) visit(entry.value);
    }
  }

 private:
  struct Entry {
    // While this exists, no other storage can have the same address.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    Value value;
  };

  void drop_expired() {
    std::erase_if(entries_, [](const auto& item) { return item.second.storage.expired(); });
    cleanup_size_ = 2 * entries_.size() + kSlack;
  }

  static constexpr size_t kSlack = 32;
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
  size_t cleanup_size_ = kSlack;
};

}  // namespace sceneops
