// Decides which shapes deserve a CUDA graph. A capture costs several calls, so a shape that comes
// once gets none, and a full cache changes only for a shape that is clearly more frequent.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <unordered_map>

namespace sceneops::serving {

class GraphPolicy {
 public:
  /// The counts are halved after this many calls, so that they follow the traffic and stay few.
  static constexpr uint32_t kPeriod = 4096;

  void count_call(const std::string& key) {
    if (++calls_ % kPeriod == 0) age();
    ++shapes_[key].calls;
  }

  /// Whether to capture `key`, in a cache that has room.
  bool admits(const std::string& key) const {
    const Shape shape = find(key);
    return shape.calls >= threshold_ && shape.failures < kAttempts;
  }

  /// Whether `key` should take the place of `kept` in a full cache.
  bool displaces(const std::string& key, const std::string& kept) const {
    return find(key).calls > 2 * find(kept).calls + kLeastThreshold;
  }

  /// The key among a map's with the fewest recent calls.
  template <typename Map>
  std::string rarest(const Map& graphs) const {
    const auto calls = [&](const auto& entry) { return find(entry.first).calls; };
    return std::ranges::min_element(graphs, {}, calls)->first;
  }

  /// A capture failed, perhaps by chance: another thread may have disturbed it.
  void count_failure(const std::string& key) { ++shapes_[key].failures; }
  /// No capture of `key` can succeed.
  void refuse(const std::string& key) { shapes_[key].failures = kAttempts; }
  /// The graphs outgrew their memory, so only more frequent shapes get one from now on.
  void back_off() { threshold_ = std::min(4 * threshold_, 4 * kPeriod); }

  size_t shapes() const { return shapes_.size(); }

 private:
  static constexpr uint32_t kAttempts = 3;
  static constexpr uint32_t kLeastThreshold = 2;

  struct Shape {
    uint32_t calls = 0;
    uint32_t failures = 0;
  };

  Shape find(const std::string& key) const {
    const auto entry = shapes_.find(key);
    return entry == shapes_.end() ? Shape() : entry->second;
  }

  void age() {
    for (auto& entry : shapes_) entry.second.calls /= 2;
    std::erase_if(shapes_, [](const auto& entry) { return entry.second.calls == 0; });
    threshold_ = std::max(threshold_ / 2, kLeastThreshold);
  }

  std::unordered_map<std::string, Shape> shapes_;
  uint32_t threshold_ = kLeastThreshold;
  uint32_t calls_ = 0;
};

}  // namespace sceneops::serving
