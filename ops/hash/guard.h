// What makes a map safe to share: a reader-writer lock for its threads, and on CUDA an order among
// its streams. A map is only tensors, so the lock is found by their storage.

#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <thread>

#include "ops/hash/storage_table.h"

#ifdef SCENEOPS_WITH_CUDA
#include "ops/hash/cuda/stream_order.h"
#endif

namespace sceneops::hash_ops {

// kReplace is a write that may give tensors other memory, or takes rows from a parameter.
enum class Access : uint8_t { kRead, kWrite, kReplace };

// While a thread holds one, other threads wait to replace the map's tensors. It covers the work of
// torch's own on them, which takes no lock: a backward pass, or an optimizer's step.
using Lease = std::shared_ptr<const std::thread::id>;

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// "Origins" move with a map's rows, and so tell for each index 1 + the index that its key had at
// some earlier time, or 0 for none.

// A trainer may clear or clip its gradient at any time, so other threads leave it alone. They move
// the rows of `origins` instead, and the trainer catches up.
struct Gradient {
  WeakTensor last_seen{at::Tensor().getIntrusivePtr()};
  at::Tensor origins;
};

// What the process knows of one map.
struct Ledger : std::enable_shared_from_this<Ledger> {
  // A waiting writer holds it, so that a stream of readers cannot starve it.
  std::mutex turnstile;
  std::shared_mutex access;
#ifdef SCENEOPS_WITH_CUDA
  cuda::StreamOrder streams;
#endif
  // The version counter of `meta` when it was last known to be sound, or -1.
  std::atomic<int64_t> sound_version{-1};

  // For the next four, which forward and backward passes change as readers.
  std::mutex training_mutex;
  std::vector<std::weak_ptr<const std::thread::id>> leases;
  // The thread that last trained the rows, as autograd numbers threads, or 0.
  uint64_t trainer = 0;
  std::unordered_map<const c10::TensorImpl*, Gradient> gradients;  // By parameter.
  // Shared by the forward passes since the last eviction, which fills it.
  at::Tensor pending_origins;

  // Only writers change the rest.

  std::vector<WeakTensor> followers;  // Optimizer state and origins.
  // What a CUDA graph zeros beside the rows must last as long as the graph.
  std::vector<c10::Storage> captured;
};

struct Replacement {
  at::Tensor tensor;
  at::Tensor contents;
};

// Nothing of a map's tensors, not even a size, may be read without one. A thread may nest them, but
// not to gain access. For tensors without memory it does nothing.
class Guard {
 public:
  // `tensor` is the map's keys, or rows that a guard has covered.
  explicit Guard(const at::Tensor& tensor, Access access = Access::kRead);
  ~Guard();
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  // Null for tensors without memory.
  Ledger* ledger() const { return ledger_.get(); }
  bool writes() const { return access_ != Access::kRead; }

  // Makes known that these rows, if they are a parameter, are this map's.
  void cover(const at::Tensor& rows) const;
  // The addresses of the covered parameters.
  static std::vector<int64_t> covered();

  Lease lease() const;

  bool is_captured() const;
  // Raises if a CUDA graph refers to the map's memory.
  void require_uncaptured(std::string_view operator_name) const;
  // Gives each tensor the memory and shape of its contents, and keeps its identity. Aliases keep
  // the old memory, and so the map as it was.
  void replace(std::span<const Replacement> replacements) const;

 private:
  void lock();
  void lock_without_leases();

  std::shared_ptr<Ledger> ledger_;
  Access access_;
  const Guard* outer_ = nullptr;
  std::shared_lock<std::shared_mutex> reading_;
  std::unique_lock<std::shared_mutex> writing_;
#ifdef SCENEOPS_WITH_CUDA
  std::optional<cuda::StreamOrder::Turn> turn_;
#endif
};

}  // namespace sceneops::hash_ops
