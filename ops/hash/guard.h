// Makes a map safe to share: a reader-writer lock for its threads, and on CUDA an order among its
// streams. A map is only tensors, so the lock lives in a registry that is keyed by their storage.

#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <thread>

#include "ops/hash/storage_table.h"

#ifdef SCENEOPS_WITH_CUDA
#include "ops/hash/stream_order.h"
#endif

namespace sceneops::hash_ops {

// kReplace is a write that may give tensors other memory, or that zeros a parameter's rows.
enum class Access : uint8_t { kRead, kWrite, kReplace };

// While a thread holds one, other threads wait for Access::kReplace. It protects torch's own work
// on the map's rows, which takes no lock: a backward pass, or an optimizer's step.
using Lease = std::shared_ptr<const std::thread::id>;

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// A remap is an int64 tensor that starts as 1, 2, 3... and is moved and zeroed with the map's rows.
// So it holds, for each index, 1 + the index that the key had at the start, or 0 for a newer key.

// The training thread may clear or clip a gradient at any time, so other threads leave it alone.
// They move the rows of `remap` instead, which the training thread applies later.
struct TrackedGradient {
  WeakTensor last_seen{at::Tensor().getIntrusivePtr()};
  at::Tensor remap;
};

// What the process keeps for one map, beside its tensors.
struct ControlBlock : std::enable_shared_from_this<ControlBlock> {
  // A waiting writer holds it, so that a stream of readers cannot starve it.
  std::mutex turnstile;
  std::shared_mutex access;
#ifdef SCENEOPS_WITH_CUDA
  StreamOrder streams;
#endif
  // The version counter of `meta` when it was last known to be valid, or -1.
  std::atomic<int64_t> valid_version{-1};

  // Guards the next four, which forward and backward passes change under a read lock.
  std::mutex training_mutex;
  std::vector<std::weak_ptr<const std::thread::id>> leases;
  // The thread that last trained the rows, as autograd numbers threads, or 0.
  uint64_t trainer = 0;
  std::unordered_map<const c10::TensorImpl*, TrackedGradient> gradients;  // By parameter.
  // Shared by the forward passes since the last eviction (an erase, clear or renumbering).
  // The next one fills it.
  at::Tensor pending_remap;

  // Only writers change the rest.

  std::vector<WeakTensor> attached;  // Optimizer state and remaps.
  // Training state that a CUDA graph zeros, kept alive for as long as the graph exists.
  std::vector<c10::Storage> captured;
};

struct Replacement {
  at::Tensor tensor;
  at::Tensor contents;
};

// Holds a map's lock. Nothing of its tensors, not even a size, may be read without one. A thread
// may nest guards, but not to upgrade its access. For fake and Meta tensors it does nothing.
class Guard {
 public:
  // `tensor` is the map's keys, or one of its registered parameters.
  explicit Guard(const at::Tensor& tensor, Access access = Access::kRead);
  ~Guard();
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  // Null for fake and Meta tensors.
  ControlBlock* control() const { return control_.get(); }
  bool writes() const { return access_ != Access::kRead; }

  // If these rows are a parameter, registers it as this map's, so that optimizers find the lock.
  void register_parameter(const at::Tensor& rows) const;
  // The addresses of all maps' registered parameters.
  static std::vector<int64_t> parameters();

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

  std::shared_ptr<ControlBlock> control_;
  Access access_;
  const Guard* outer_ = nullptr;
  std::shared_lock<std::shared_mutex> reading_;
  std::unique_lock<std::shared_mutex> writing_;
#ifdef SCENEOPS_WITH_CUDA
  std::optional<StreamOrder::Scope> stream_scope_;
#endif
};

}  // namespace sceneops::hash_ops
