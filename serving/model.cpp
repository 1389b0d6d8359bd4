#include "serving/model.h"

#include <ATen/ops/empty.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <string_view>

#include "serving/error.h"

namespace sceneops::serving {
namespace {

int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

size_t hash_bytes(const at::Tensor& tensor) {
  const at::Tensor on_host = tensor.cpu();
  return c10::get_hash(
      std::string_view(static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes()));
}

// Hashes a tensor's memory and its gradient. Large weights are summed in pieces where they are.
size_t hash_tensor(const at::Tensor& tensor) {
  constexpr int64_t kPiece = 1 << 16;
  if (!tensor.defined() || !tensor.has_storage() || tensor.is_meta()) return 0;
  const auto options = at::TensorOptions(tensor.device()).dtype(at::kByte);
  const at::Tensor bytes = at::empty({0}, options).set_(tensor.storage());
  const int64_t summed = bytes.numel() / kPiece * kPiece;
  size_t hash = summed == bytes.numel() ? 0 : hash_bytes(bytes.slice(0, summed));
  if (summed > 0) {
    const at::Tensor pieces = bytes.slice(0, 0, summed).view({-1, kPiece}).view(at::kLong);
    hash = c10::hash_combine(hash, hash_bytes(pieces.sum(1)));
  }
  const bool may_have_gradient = tensor.requires_grad() && tensor.is_leaf();
  return may_have_gradient ? c10::hash_combine(hash, hash_tensor(tensor.grad())) : hash;
}

}  // namespace

std::unique_ptr<Model> load_model(const std::filesystem::path& path,
                                  const PredictorOptions& options) {
  const std::vector<ArchiveEntry> entries = verify_archive(path);
  if (std::unique_ptr<Model> package = load_package(path, options, entries)) return package;
  const auto marks_pt2 = [](const ArchiveEntry& entry) {
    return entry.name.ends_with("/archive_format");
  };
  if (std::ranges::any_of(entries, marks_pt2)) {
    fail(
        "holds an exported program, but no compiled one; use save_model or save_package in "
        "sceneops.export");
  }
  if (entries.empty() && path.extension() == ".pt2") {
    fail("is not an AOTInductor package, or is cut off");
  }
  return load_torchscript(path, options);
}

void Model::watch(std::vector<at::Tensor> tensors) {
  tensors_and_versions_.clear();
  for (at::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    const int64_t version = version_of(tensor);
    tensors_and_versions_.emplace_back(std::move(tensor), version);
  }
  has_state_ = facts_.has_state.value_or(false);
  if (!facts_.has_state) initial_hash_ = hash_tensors();
}

void Model::look_for_writes(bool is_thorough) const {
  if (has_state_) return;
  const auto has_advanced = [](const auto& entry) {
    return version_of(entry.first) != entry.second;
  };
  if (std::ranges::any_of(tensors_and_versions_, has_advanced) ||
      (is_thorough && !facts_.has_state && hash_tensors() != initial_hash_)) {
    has_state_ = true;
  }
}

size_t Model::hash_tensors() const {
  size_t hash = 0;
  for (const auto& entry : tensors_and_versions_) {
    hash = c10::hash_combine(hash, hash_tensor(entry.first));
  }
  return hash;
}

}  // namespace sceneops::serving
