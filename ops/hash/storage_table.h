// Facts about tensors that their values cannot hold. They are kept by storage, so all views and
// aliases of a tensor share them.

#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>

#include <unordered_map>

namespace sceneops {

// False for the tensors of a compiler or a transform, and for those on Meta.
inline bool has_own_memory(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  return (keys & at::kTensorSubclassLike).empty() && !keys.has(c10::DispatchKey::Meta);
}

// Of its version counter, which an inference tensor lacks.
inline int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

// It keeps no tensor's memory alive, and is not synchronised.
template <class Value>
class StorageTable {
 public:
  Value& operator[](const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    const c10::StorageImpl* const key = storage.unsafeGetStorageImpl();
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second.value;
    if (entries_.size() >= sweep_at_) sweep();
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

  void sweep() {
    std::erase_if(entries_, [](const auto& item) { return item.second.storage.expired(); });
    sweep_at_ = 2 * entries_.size() + kSlack;
  }

  static constexpr size_t kSlack = 32;
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
  size_t sweep_at_ = kSlack;
};

}  // namespace sceneops
