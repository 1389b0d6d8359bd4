// Checks a grid's cell size and origin against those of its checkpoint. Operators get them as
// numbers. A checkpoint holds the bits of the four doubles in an int64 tensor, so that casting a
// model to another float type leaves them alone.

#include <charconv>
#include <cmath>
#include <cstring>
#include <mutex>

#include "ops/common/torch/launch.h"
#include "ops/grid/checks.h"
#include "ops/hash/storage_table.h"

namespace sceneops::grid_ops {
namespace {

// The cell size and the origin.
using StoredNumbers = std::array<double, 4>;

StoredNumbers numbers_in(const at::Tensor& stored) {
  StoredNumbers numbers{};
  const at::Tensor held = (stored.is_cpu() ? stored : stored.cpu()).contiguous();
  std::memcpy(numbers.data(), held.const_data_ptr(), sizeof(numbers));
  return numbers;
}

// Waits only if the tensor is new or has been written to. During a capture it gives up instead.
std::optional<StoredNumbers> numbers_on_gpu(const at::Tensor& stored) {
  struct Reading {
    int64_t version = -1;
    int64_t offset = 0;
    StoredNumbers numbers{};
  };
  static std::mutex mutex;
  static StorageTable<Reading> readings;
  const int64_t version = version_of(stored);
  const std::scoped_lock lock(mutex);
  Reading& last = readings[stored];
  if (last.version != version || last.offset != stored.storage_offset()) {
    if (!may_synchronize(stored.device())) return std::nullopt;
    last = {version, stored.storage_offset(), numbers_in(stored)};
  }
  return last.numbers;
}

// A box that is given in float32 and in float64 differs by this much.
bool are_alike(const StoredNumbers& found, const StoredNumbers& expected) {
  const auto is_within = [&](int index, double cells) {
    return std::abs(found[index] - expected[index]) <= cells * expected[0];
  };
  return is_within(0, 1e-6) && is_within(1, 1e-3) && is_within(2, 1e-3) && is_within(3, 1e-3);
}

// With the fewest digits that give the same doubles back.
std::string described(const StoredNumbers& numbers) {
  const auto text = [&](int index) {
    std::array<char, 32> digits{};
    return std::string(digits.data(),
                       std::to_chars(digits.begin(), digits.end(), numbers[index]).ptr);
  };
  return c10::str("cell_size ", text(0), " and origin (", text(1), ", ", text(2), ", ", text(3),
                  ")");
}

}  // namespace

void check_stored_geometry(const at::Tensor& stored, double cell_size,
                           at::ArrayRef<double> origin) {
  const ArgumentChecker check("grid");
  check.require(stored.dim() == 1 && stored.sym_size(0) == 4, "geometry", stored.sym_sizes(),
                "have shape (4,)");
  check.dtype("geometry", stored, at::kLong);
  check.require(origin.size() == 3, "origin", origin, "be three numbers");
  if (!has_own_memory(stored)) return;
  const StoredNumbers expected{cell_size, origin[0], origin[1], origin[2]};
  const StoredNumbers found =
      stored.is_cpu() ? numbers_in(stored) : numbers_on_gpu(stored).value_or(expected);
  TORCH_CHECK(are_alike(found, expected), "sceneops: this state is of a grid with ",
              described(found), ", but the grid has ", described(expected),
              ". Build the grid with the geometry of its state, and never average that buffer");
}

}  // namespace sceneops::grid_ops
