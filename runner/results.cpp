#include "runner/results.h"

#include <ATen/core/jit_type.h>
#include <c10/util/hash.h>

#include "runner/npy.h"
#include "serving/error.h"
#include "serving/values.h"

namespace sceneops::runner {
namespace {

using c10::IValue;
using serving::describe_tensor;
using serving::fail;

size_t count_differences(const at::Tensor& actual, const at::Tensor& expected) {
  const std::string_view left = array_bytes(actual);
  const std::string_view right = array_bytes(expected);
  const size_t width = actual.itemsize();
  size_t count = 0;
  for (size_t offset = 0; offset < left.size(); offset += width) {
    count += left.substr(offset, width) != right.substr(offset, width) ? 1 : 0;
  }
  return count;
}

}  // namespace

std::vector<Result> flatten_results(const IValue& returned) {
  std::vector<Result> results;
  serving::for_each_leaf(returned, "result", [&](const std::string& place, const IValue& leaf) {
    const at::Tensor tensor = serving::leaf_tensor(leaf);
    if (!tensor.defined()) fail(place, ": a .npy file cannot hold ", leaf.type()->annotation_str());
    results.push_back({place, serving::with_context(place, [&] { return to_array(tensor); })});
  });
  return results;
}

void require_equal(std::span<const Result> actual, std::span<const Result> expected) {
  if (actual.size() != expected.size()) {
    fail("there are ", actual.size(), " results, not ", expected.size());
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto& [place, array] = actual[i];
    const at::Tensor& wanted = expected[i].array;
    if (place != expected[i].place) {
      fail(place, " came instead of ", expected[i].place);
    }
    if (array.scalar_type() != wanted.scalar_type() || array.sizes() != wanted.sizes()) {
      fail(place, " is ", describe_tensor(array), ", not ", describe_tensor(wanted));
    }
    if (array_bytes(array) != array_bytes(wanted)) {
      fail(place, " differs in ", count_differences(array, wanted), " of ", array.numel(),
           " values");
    }
  }
}

size_t hash_results(std::span<const Result> results) {
  size_t hash = 0;
  for (const auto& [place, array] : results) {
    hash = c10::get_hash(hash, place, describe_tensor(array), array_bytes(array));
  }
  return hash;
}

}  // namespace sceneops::runner
