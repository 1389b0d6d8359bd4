// Grouping, by sorting the points by their coordinates.

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "ops/common/cpu/radix_sort.h"
#include "ops/voxel/coordinate_keys.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace cpu {
namespace {

template <class T>
std::vector<uint64_t> column_maxima(const Matrix& coors) {
  const Parts parts(static_cast<int>(coors.rows));
  std::vector<std::vector<T>> found(parts.count());
  parts.for_each([&](int64_t part, int begin, int end) {
    // Many rows side by side make a loop that the compiler can vectorise.
    const int64_t width = round_up(int64_t{256}, coors.columns);
    std::vector<T> maxima(width);
    const T* const last = coors.row<const T>(end);
    for (const T* values = coors.row<const T>(begin); values < last;) {
      const int64_t count = min(width, last - values);
      for (int64_t i = 0; i < count; ++i) maxima[i] = max(maxima[i], values[i]);
      values += count;
    }
    found[part] = std::move(maxima);
  });
  std::vector<uint64_t> maxima(coors.columns);
  for (const std::vector<T>& values : found) {
    for (size_t i = 0; i < values.size(); ++i) {
      uint64_t& largest = maxima[i % maxima.size()];
      largest = max<uint64_t>(largest, values[i]);
    }
  }
  return maxima;
}

template <class T>
class Grouper {
 public:
  explicit Grouper(const GroupParams& params)
      : params_(params),
        points_(static_cast<int>(params.coors.rows)),
        maxima_(column_maxima<T>(params.coors)),
        keys_{params.coors, maxima_.data()},
        format_(keys_, points_),
        word_(format_.first_word()),
        size_(points_),
        items_(std::make_unique_for_overwrite<Item[]>(points_)),
        spare_(std::make_unique_for_overwrite<Item[]>(points_)) {}

  int run() {
    sort_by_word([](int position) { return position; });
    while (!word_.is_last()) {
      word_ = format_.word_after(word_);
      sort_by_word([&](int position) { return format_.point_of(items_[position]); });
    }
    return write_groups();
  }

 private:
  template <class PointAt>
  void sort_by_word(const PointAt& point_at) {
    Parts(size_).for_each([&](int64_t, int begin, int end) {
      for (int position = begin; position < end; ++position) {
        const int point = point_at(position);
        items_[position] = format_.item(point, word_);
        if (items_[position] == kNoItem) params_.point_to_voxel[point] = -1;
      }
    });
    const auto sorted = sort_by_bits(std::span(items_.get(), size_), spare_.get(),
                                     bits_from(format_.index_bits(), word_.bits), std::identity(),
                                     [](Item item) { return item != kNoItem; });
    if (sorted.data() != items_.get()) std::swap(items_, spare_);
    size_ = static_cast<int>(sorted.size());
  }

  bool starts_voxel(int position) const {
    return position == 0 || format_.differ(items_[position - 1], items_[position], word_);
  }

  int write_groups() const {
    const Parts parts(size_);
    std::vector<int> voxels_before(parts.count() + 1);
    parts.for_each([&](int64_t part, int begin, int end) {
      int count = 0;
      for (int position = begin; position < end; ++position) count += starts_voxel(position);
      voxels_before[part + 1] = count;
    });
    std::partial_sum(voxels_before.begin(), voxels_before.end(), voxels_before.begin());
    parts.for_each([&](int64_t part, int begin, int end) {
      int voxel = voxels_before[part] - 1;
      for (int position = begin; position < end; ++position) {
        if (starts_voxel(position)) params_.offsets[++voxel] = position;
        params_.order[position] = format_.point_of(items_[position]);
        params_.point_to_voxel[params_.order[position]] = voxel;
      }
    });
    const int voxels = voxels_before.back();
    params_.offsets[voxels] = size_;
    std::fill(params_.order + size_, params_.order + points_, -1);
    Parts(voxels).for_each([&](int64_t, int begin, int end) {
      for (int voxel = begin; voxel < end; ++voxel) describe(voxel);
    });
    return voxels;
  }

  void describe(int64_t voxel) const {
    const int64_t start = params_.offsets[voxel];
    params_.num_points[voxel] = static_cast<int>(params_.offsets[voxel + 1] - start);
    std::copy_n(params_.coors.row<const T>(params_.order[start]), params_.coors.columns,
                static_cast<T*>(params_.voxel_coors) + voxel * params_.coors.columns);
  }

  const GroupParams& params_;
  int points_;
  std::vector<uint64_t> maxima_;
  CoordinateKeys<T> keys_;
  ItemFormat<CoordinateKeys<T>> format_;
  KeyWord word_;
  int size_;
  std::unique_ptr<Item[]> items_;
  std::unique_ptr<Item[]> spare_;
};

}  // namespace
}  // namespace cpu

int group(Cpu /*cpu*/, const GroupParams& params) {
  return dispatch_int(params.coors.element_bytes,
                      [&]<class T>(T) { return cpu::Grouper<T>(params).run(); });
}

}  // namespace sceneops::voxel_ops
