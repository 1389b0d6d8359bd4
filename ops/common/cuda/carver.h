#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops {

// Hands out consecutive arrays of one allocation. With null memory, it only adds up their sizes,
// and a launcher that is given it launches nothing.
class Carver {
 public:
  explicit Carver(void* memory) : start_(static_cast<std::byte*>(memory)) {}

  template <class T>
  T* take(int64_t count) {
    void* const address = start_ ? start_ + bytes_ : nullptr;
    bytes_ += round_up(count * sizeof(T), size_t{256});
    return static_cast<T*>(address);
  }

  bool is_only_counting() const { return start_ == nullptr; }
  size_t bytes() const { return bytes_; }

 private:
  std::byte* start_;
  size_t bytes_ = 0;
};

}  // namespace sceneops
