#include "runner/expectation.h"

#include "runner/digest.h"
#include "runner/error.h"
#include "runner/npy.h"

namespace sceneops::runner {
namespace {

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
      fail(place, " is ", describe_array(array), ", not ", describe_array(wanted));
    }
    if (array_bytes(array) != array_bytes(wanted)) {
      fail(place, " differs in ", count_differences(array, wanted), " of ", array.numel(),
           " values");
    }
  }
}

size_t digest_results(std::span<const Result> results) {
  Digest digest;
  for (const auto& [place, array] : results) {
    digest.add(place);
    digest.add_array(array);
  }
  return digest.value();
}

void Expectation::check(std::span<const Result> results, size_t call) const {
  if (!has_state() || call == 0) {
    with_context("not the single-threaded result", [&] { require_equal(results, first); });
  } else if (digest_results(results) != digests.at(call)) {
    fail("not the single-threaded result of that call");
  }
}

}  // namespace sceneops::runner
