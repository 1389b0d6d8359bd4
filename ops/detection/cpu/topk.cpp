// Each thread scans its pixels in order. The k-th best score so far is a bar that rises quickly,
// after which a scan is one vectorised comparison for each value.

#include <algorithm>
#include <mutex>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {
namespace {

template <class T>
struct Pick {
  T score;
  int index;
};

// Leaves the best k, with the worst of them last.
template <class T>
void keep_best(std::vector<Pick<T>>& picks, int k) {
  if (std::ssize(picks) <= k) return;
  std::ranges::nth_element(picks, picks.begin() + k - 1, [](Pick<T> a, Pick<T> b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  });
  picks.resize(k);
}

template <class T>
bool any_reaches(const T* values, const T* bias, int count, T least) {
  int reaching = 0;
  for (int i = 0; i < count; ++i) reaching += values[i] + bias[i] >= least ? 1 : 0;
  return reaching > 0;
}

// At least the best k items of these pixels.
template <class T>
std::vector<Pick<T>> scan_pixels(const TopKParams& params, const TopKLevel& level, const T* bias,
                                 int64_t image, Span pixels) {
  constexpr int kRun = 64;
  const Map& map = level.scores;
  const int group = params.group;
  T least = least_score<T>(params.threshold);
  std::vector<Pick<T>> picks;
  for (int pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    const T* const values = map.at<T>(image, 0, pixel / map.width, pixel % map.width);
    for (int first = 0; first < params.items; first += kRun) {
      const int end = min(first + kRun, params.items);
      if (const int start = first * group;
          map.channel_stride == 1 &&
          !any_reaches(values + start, bias + start, end * group - start, least)) {
        continue;
      }
      for (int item = first; item < end; ++item) {
        T score = std::numeric_limits<T>::quiet_NaN();
        for (int channel = item * group; channel < (item + 1) * group; ++channel) {
          const T value = values[channel * map.channel_stride] + bias[channel];
          if (value > score || std::isnan(score)) score = value;
        }
        if (score >= least) picks.push_back({score, pixel * params.items + item});
      }
      if (std::ssize(picks) / 2 >= level.k) {
        keep_best(picks, level.k);
        least = least_score<T>(picks.back().score);  // Later items lose ties.
      }
    }
  }
  return picks;
}

template <class T>
void select_level(const TopKParams& params, const TopKLevel& level, const T* bias, int64_t image) {
  std::vector<Pick<T>> best;
  std::mutex mutex;
  const int pixels = level.scores.height * level.scores.width;
  parallel_ranges(pixels, params.channels, [&](int64_t begin, int64_t end) {
    const Span span{static_cast<int>(begin), static_cast<int>(end)};
    const std::vector<Pick<T>> picks = scan_pixels(params, level, bias, image, span);
    const std::scoped_lock lock(mutex);
    best.insert(best.end(), picks.begin(), picks.end());
  });
  keep_best(best, level.k);
  int64_t* const row = params.picks + image * params.picks_per_image + level.first_pick;
  int64_t* const end = std::ranges::transform(best, row, &Pick<T>::index).out;
  std::sort(row, end);
  std::fill(end, row + level.k, -1);
}

}  // namespace

void select_topk(Cpu /*cpu*/, const TopKParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const std::vector<T> zeros(params.bias ? 0 : params.channels);
    const T* const bias = params.bias ? static_cast<const T*>(params.bias) : zeros.data();
    for (int64_t image = 0; image < params.images; ++image) {
      for (int level = 0; level < params.level_count; ++level) {
        select_level(params, params.levels[level], bias, image);
      }
    }
  });
}

}  // namespace sceneops::detection_ops
