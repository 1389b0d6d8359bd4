#include "serving/model.h"

#include <ATen/ops/empty.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <string_view>

#include "serving/error.h"

namespace sceneops::serving {

std::unique_ptr<Model> load_model(const std::filesystem::path& path,
                                  const PredictorOptions& options) {
  const std::vector<ArchiveEntry> entries = verify_archive(path);
  if (std::unique_ptr<Model> package = load_package(path, options, entries)) return package;
  const auto marks_pt2 = [](const ArchiveEntry& entry) {
    return entry.name.ends_with("/archive_format");
  };
  if (std::ranges::any_of(entries, marks_pt2)) {
    fail("holds an exported program, but no compiled one; use sceneops.export.save_package");
  }
  if (entries.empty() && path.extension() == ".pt2") {
    fail("is not an AOTInductor package, or is cut off");
  }
  return load_torchscript(path, options);
}

size_t hash_tensor_state(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return 0;
  }
  size_t hash = tensor.is_inference() ? 0 : static_cast<size_t>(tensor._version());
  if (tensor.has_storage() && !tensor.is_meta()) {
    // Bytes can be copied whatever the dtype and strides.
    const auto options = at::TensorOptions(tensor.device()).dtype(at::kByte);
    const at::Tensor bytes = at::empty({0}, options).set_(tensor.storage()).cpu();
    const std::string_view data(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
    hash = c10::get_hash(hash, data);
  }
  if (tensor.requires_grad() && tensor.is_leaf()) {
    hash = c10::hash_combine(hash, hash_tensor_state(tensor.grad()));
  }
  return hash;
}

}  // namespace sceneops::serving
