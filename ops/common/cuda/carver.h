#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops {

// Hands out consecutive arrays of one allocation. With null memory, it only adds up their sizes.
class Carver {
 public:
  explicit Carver(void* memory) : start_(reinterpret_cast<uintptr_t>(memory)) {}

  template <class T>
  T* take(int64_t count) {
    const uintptr_t address = start_ + bytes_;
    bytes_ += round_up(count * sizeof(T), size_t{256});
    return reinterpret_cast<T*>(address);
  }

  bool is_only_counting() const { return start_ == 0; }
  size_t bytes() const { return bytes_; }

 private:
  uintptr_t start_;
  size_t bytes_ = 0;
};

}  // namespace sceneops
