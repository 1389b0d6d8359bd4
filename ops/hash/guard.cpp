// The registry that finds a map's lock, and how a Guard takes it.

#include "ops/hash/guard.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>

namespace sceneops::hash_ops {
namespace {

using namespace std::chrono_literals;

struct Registry {
  struct Entry {
    std::shared_ptr<ControlBlock> control;
    const c10::TensorImpl* parameter = nullptr;
  };

  // Also held to change a tensor's storage, which is how its control block is found.
  std::mutex mutex;
  StorageTable<Entry> entries;
};

// Never destroyed: threads may outlive main, and CUDA events must not outlive the driver.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::shared_ptr<ControlBlock> control_block_of(const at::Tensor& tensor) {
  const std::scoped_lock lock(registry().mutex);
  std::shared_ptr<ControlBlock>& control = registry().entries[tensor].control;
  if (!control) control = std::make_shared<ControlBlock>();
  return control;
}

thread_local const Guard* innermost = nullptr;

template <class Condition>
bool wait_until(std::chrono::milliseconds timeout, const Condition& condition) {
  const auto end = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(50us);
  }
  return true;
}

bool is_leased_to_others(ControlBlock& control) {
  const std::scoped_lock lock(control.training_mutex);
  return std::ranges::any_of(control.leases, [](const auto& weak) {
    const Lease lease = weak.lock();
    return lease && *lease != std::this_thread::get_id();
  });
}

}  // namespace

Guard::Guard(const at::Tensor& tensor, Access access) : access_(access) {
  if (!has_own_memory(tensor)) return;
  control_ = control_block_of(tensor);
  outer_ = innermost;
  const Guard* holder = outer_;
  while (holder && holder->control_ != control_) holder = holder->outer_;
  if (holder) {
    TORCH_CHECK(access <= holder->access_,
                "sceneops: a map cannot be changed from within a call that uses it");
    access_ = holder->access_;
  } else {
    access == Access::kReplace ? lock_without_leases() : lock();
#ifdef SCENEOPS_WITH_CUDA
    if (tensor.is_cuda()) stream_scope_.emplace(control_->streams, tensor.device(), writes());
#endif
  }
  innermost = this;
}

Guard::~Guard() {
  if (control_) innermost = outer_;
}

void Guard::lock() {
  const std::scoped_lock queued(control_->turnstile);
  if (writes()) {
    writing_ = std::unique_lock(control_->access);
  } else {
    reading_ = std::shared_lock(control_->access);
  }
}

// A leaseholder may need the lock to finish, so this lets go of it between attempts.
void Guard::lock_without_leases() {
  const bool is_locked = wait_until(30s, [&] {
    lock();
    if (is_leased_to_others(*control_)) writing_.unlock();
    return writing_.owns_lock();
  });
  TORCH_CHECK(is_locked,
              "sceneops: the map cannot be changed, because another thread's backward pass or "
              "optimizer step has used it for 30 s. Nothing was changed");
}

void Guard::register_parameter(const at::Tensor& rows) const {
  if (!control_ || !has_own_memory(rows) || !rows.requires_grad() || !rows.is_leaf()) return;
  const std::scoped_lock lock(registry().mutex);
  registry().entries[rows] = {control_, rows.unsafeGetTensorImpl()};
}

std::vector<int64_t> Guard::parameters() {
  std::vector<int64_t> addresses;
  const std::scoped_lock lock(registry().mutex);
  registry().entries.for_each([&](const Registry::Entry& entry) {
    if (entry.parameter) addresses.push_back(reinterpret_cast<intptr_t>(entry.parameter));
  });
  return addresses;
}

Lease Guard::lease() const {
  if (!control_) return nullptr;
  Lease lease = std::make_shared<const std::thread::id>(std::this_thread::get_id());
  const std::scoped_lock lock(control_->training_mutex);
  std::erase_if(control_->leases, [](const auto& weak) { return weak.expired(); });
  control_->leases.push_back(lease);
  return lease;
}

bool Guard::is_captured() const {
#ifdef SCENEOPS_WITH_CUDA
  return control_->streams.is_captured();
#else
  return false;
#endif
}

void Guard::require_uncaptured(std::string_view operator_name) const {
  // The driver reports a graph's end a little after it, from a thread of its own.
  TORCH_CHECK(wait_until(250ms, [&] { return !is_captured(); }), "sceneops::", operator_name,
              ": the map cannot be resized while a CUDA graph refers to its memory. Nothing was "
              "changed: delete the graph first (for a compiled model, torch.compiler.reset()), or "
              "reserve the capacity before capturing");
}

void Guard::replace(std::span<const Replacement> replacements) const {
  TORCH_INTERNAL_ASSERT(access_ == Access::kReplace);
  // This stream waits for all others that use the map, so afterwards none reads the old memory.
  if (const c10::Device device = replacements.front().tensor.device(); device.is_cuda()) {
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  }
  // Freed outside the lock.
  std::vector<c10::Storage> retired;
  for (const auto& [tensor, contents] : replacements) retired.push_back(tensor.storage());

  const std::scoped_lock lock(registry().mutex);
  for (const auto& [tensor, contents] : replacements) {
    const Registry::Entry entry = std::exchange(registry().entries[tensor], {});
    registry().entries[tensor].control = entry.control;
    registry().entries[contents] = entry;
  }
  for (const auto& [tensor, contents] : replacements) {
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    // set_storage_keep_dtype would also write the device, which other threads read without a guard.
    const_cast<c10::Storage&>(impl.unsafe_storage()) = contents.storage();
    impl.set_sizes_and_strides(contents.sizes(), contents.strides(), contents.storage_offset());
  }
}

}  // namespace sceneops::hash_ops
