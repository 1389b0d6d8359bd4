// A growing list of proxies, stored in blocks. The last block is padded with inactive ones.

#pragma once

#include <vector>

#include "ops/nms/cpu/search.h"

namespace sceneops::nms_ops::cpu {

class ProxyList {
 public:
  ProxyList() = default;

  // The caller sets every slot.
  explicit ProxyList(int size) : blocks_(ceil_div(size, kFanOut)), size_(size) {
    if (size > 0) blocks_.back() = kInactiveBlock;
  }

  void push_back(const Proxy& proxy) {
    if (size_ % kFanOut == 0) add_block();
    set(size_++, proxy);
  }

  // Adds inactive slots, which size() does not count.
  void add_block() { blocks_.push_back(kInactiveBlock); }

  void reserve(int64_t slots) { blocks_.reserve(ceil_div(slots, kFanOut)); }

  void clear() {
    blocks_.clear();
    size_ = 0;
  }

  void set(int slot, const Proxy& proxy) {
    ProxyBlock& block = blocks_[slot / kFanOut];
    const int lane = slot % kFanOut;
    block.x1[lane] = proxy.aabb.x1;
    block.y1[lane] = proxy.aabb.y1;
    block.x2[lane] = proxy.aabb.x2;
    block.y2[lane] = proxy.aabb.y2;
    block.min_overlap[lane] = proxy.min_overlap;
    block.label[lane] = proxy.label;
    block.rank[lane] = proxy.rank;
  }

  Proxy operator[](int slot) const { return blocks_[slot / kFanOut][slot % kFanOut]; }

  void prefetch(int block) const {
    constexpr size_t kLine = alignof(ProxyBlock);
    for (size_t byte = 0; byte < sizeof(ProxyBlock); byte += kLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(&blocks_[block]) + byte);
    }
  }

  int rank_at(int slot) const { return blocks_[slot / kFanOut].rank[slot % kFanOut]; }

  int size() const { return size_; }

  int block_count() const { return static_cast<int>(blocks_.size()); }

  BvhView view() const { return {{blocks_.data(), block_count()}}; }

 private:
  static constexpr ProxyBlock kInactiveBlock = [] {
    ProxyBlock block{};
    for (int lane = 0; lane < kFanOut; ++lane) {
      block.min_overlap[lane] = Proxy::inactive().min_overlap;
      block.rank[lane] = Proxy::inactive().rank;
    }
    return block;
  }();

  std::vector<ProxyBlock> blocks_;
  int size_ = 0;
};

}  // namespace sceneops::nms_ops::cpu
