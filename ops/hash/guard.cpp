#include "ops/hash/guard.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>

namespace sceneops::hash_ops {
namespace {

using namespace std::chrono_literals;

struct Registry {
  struct Entry {
    std::shared_ptr<Ledger> ledger;
    const c10::TensorImpl* parameter = nullptr;
  };

  // Also held to change a tensor's storage, which is how its ledger is found.
  std::mutex mutex;
  StorageTable<Entry> entries;
};

// Never destroyed: threads may outlive main, and CUDA events must not outlive the driver.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::shared_ptr<Ledger> ledger_of(const at::Tensor& tensor) {
  const std::scoped_lock lock(registry().mutex);
  std::shared_ptr<Ledger>& ledger = registry().entries[tensor].ledger;
  if (!ledger) ledger = std::make_shared<Ledger>();
  return ledger;
}

thread_local const Guard* innermost = nullptr;

template <class Condition>
bool comes_true(std::chrono::milliseconds patience, const Condition& condition) {
  const auto end = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(50us);
  }
  return true;
}

bool is_leased_to_others(Ledger& ledger) {
  const std::scoped_lock lock(ledger.training_mutex);
  return std::ranges::any_of(ledger.leases, [](const auto& weak) {
    const Lease lease = weak.lock();
    return lease && *lease != std::this_thread::get_id();
  });
}

}  // namespace

Guard::Guard(const at::Tensor& tensor, Access access) : access_(access) {
  if (!has_own_memory(tensor)) return;
  ledger_ = ledger_of(tensor);
  outer_ = innermost;
  const Guard* holder = outer_;
  while (holder && holder->ledger_ != ledger_) holder = holder->outer_;
  if (holder) {
    TORCH_CHECK(access <= holder->access_,
                "sceneops: a map cannot be changed from within a call that uses it");
    access_ = holder->access_;
  } else {
    access == Access::kReplace ? lock_without_leases() : lock();
#ifdef SCENEOPS_WITH_CUDA
    if (tensor.is_cuda()) turn_.emplace(ledger_->streams, tensor.device(), writes());
#endif
  }
  innermost = this;
}

Guard::~Guard() {
  if (ledger_) innermost = outer_;
}

void Guard::lock() {
  const std::scoped_lock turn(ledger_->turnstile);
  if (writes()) {
    writing_ = std::unique_lock(ledger_->access);
  } else {
    reading_ = std::shared_lock(ledger_->access);
  }
}

// A leaseholder may need the lock to finish, so this lets go of it between attempts.
void Guard::lock_without_leases() {
  const bool is_locked = comes_true(30s, [&] {
    lock();
    if (is_leased_to_others(*ledger_)) writing_.unlock();
    return writing_.owns_lock();
  });
  TORCH_CHECK(is_locked,
              "sceneops: the map cannot be changed, because another thread's backward pass or "
              "optimizer step has used it for 30 s. Nothing was changed");
}

void Guard::cover(const at::Tensor& rows) const {
  if (!ledger_ || !has_own_memory(rows) || !rows.requires_grad() || !rows.is_leaf()) return;
  const std::scoped_lock lock(registry().mutex);
  registry().entries[rows] = {ledger_, rows.unsafeGetTensorImpl()};
}

std::vector<int64_t> Guard::covered() {
  std::vector<int64_t> addresses;
  const std::scoped_lock lock(registry().mutex);
  registry().entries.for_each([&](const Registry::Entry& entry) {
    if (entry.parameter) addresses.push_back(reinterpret_cast<intptr_t>(entry.parameter));
  });
  return addresses;
}

Lease Guard::lease() const {
  if (!ledger_) return nullptr;
  Lease lease = std::make_shared<const std::thread::id>(std::this_thread::get_id());
  const std::scoped_lock lock(ledger_->training_mutex);
  std::erase_if(ledger_->leases, [](const auto& weak) { return weak.expired(); });
  ledger_->leases.push_back(lease);
  return lease;
}

bool Guard::is_captured() const {
#ifdef SCENEOPS_WITH_CUDA
  return ledger_->streams.is_captured();
#else
  return false;
#endif
}

void Guard::require_uncaptured(std::string_view operator_name) const {
  // The driver reports a graph's end a little after it, from a thread of its own.
  TORCH_CHECK(comes_true(250ms, [&] { return !is_captured(); }), "sceneops::", operator_name,
              ": the map cannot be resized while a CUDA graph refers to its memory. Nothing was "
              "changed: delete the graph first (for a compiled model, torch.compiler.reset()), or "
              "reserve the capacity before capturing");
}

void Guard::replace(std::span<const Replacement> replacements) const {
  TORCH_INTERNAL_ASSERT(access_ == Access::kReplace);
  // This stream follows all others that use the map, so afterwards none reads the old memory.
  if (const c10::Device device = replacements.front().tensor.device(); device.is_cuda()) {
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  }
  // Freed outside the lock.
  std::vector<c10::Storage> retired;
  for (const auto& [tensor, contents] : replacements) retired.push_back(tensor.storage());

  const std::scoped_lock lock(registry().mutex);
  for (const auto& [tensor, contents] : replacements) {
    const Registry::Entry entry = std::exchange(registry().entries[tensor], {});
    registry().entries[tensor].ledger = entry.ledger;
    registry().entries[contents] = entry;
  }
  for (const auto& [tensor, contents] : replacements) {
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    // This is set_storage_keep_dtype, less its write of the device, which is read without a guard.
    const_cast<c10::Storage&>(impl.unsafe_storage()) = contents.storage();
    impl.set_sizes_and_strides(contents.sizes(), contents.strides(), contents.storage_offset());
  }
}

}  // namespace sceneops::hash_ops
