#include "serving/model.h"

#include <ATen/ops/empty.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <string_view>

#include "serving/archive.h"
#include "serving/error.h"
#include "serving/loaders.h"

namespace sceneops::serving {
namespace {

// AOTInductor gives each model that it compiles a folder of the archive.
std::vector<std::string> compiled_models(std::span<const std::string> entries) {
  constexpr std::string_view kFolder = "data/aotinductor/";
  std::vector<std::string> names;
  for (const std::string& entry : entries) {
    const size_t folder = entry.find(kFolder);
    if (folder == std::string::npos) {
      continue;
    }
    const size_t start = folder + kFolder.size();
    const std::string name = entry.substr(start, entry.find('/', start) - start);
    if (!name.empty() && std::ranges::find(names, name) == names.end()) {
      names.push_back(name);
    }
  }
  return names;
}

}  // namespace

std::shared_ptr<const Model> load_model(const LoadOptions& options) {
  const std::vector<std::string> entries = verify_archive(options.path);
  if (const std::vector<std::string> models = compiled_models(entries); !models.empty()) {
    return load_package(options, models);
  }
  const auto marks_pt2 = [](const std::string& name) { return name.ends_with("/archive_format"); };
  if (std::ranges::any_of(entries, marks_pt2)) {
    fail("holds an exported program, but no compiled one; use sceneops.export.save_package");
  }
  if (entries.empty() && options.path.extension() == ".pt2") {
    fail("is not an AOTInductor package, or is cut off");
  }
  return load_torchscript(options);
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
