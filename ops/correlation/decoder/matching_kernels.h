// The kernels of a matching stage. No tensor is empty. Results are contiguous and of an opmath
// type, unless stated. models/pwcnet/matches.py has the same arithmetic in torch's operators.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/correlation/decoder/feature_kernels.h"
#include "ops/correlation/decoder/flow_kernels.h"

namespace sceneops::correlation_ops {

constexpr int kColours = 3;
// Work grows with the square of a map's cells, and indices within one are ints.
constexpr int64_t kMostCells = 1 << 16;

// The result is channels-last, and has the source's dtype.
struct ThumbnailParams : FlowParams {
  double scale;
  double shift;
  double least;
};

template <class T>
struct WriteThumbnail : ThumbnailParams {
  using Real = OpMath<T>;

  // The filter is a triangle that reaches one pixel of the result, or of the source if that is
  // more.
  struct Window {
    int begin;
    int end;
    // In units that make them whole numbers, so that weights are as exact far from the origin.
    Real reach;
    Real step;
    Real first_offset;

    SCENEOPS_INLINE Window(int64_t index, int64_t from, int64_t to)
        : reach(static_cast<Real>(2 * max(from, to))), step(static_cast<Real>(2 * to)) {
      const int64_t centre = (2 * index + 1) * from - to;
      begin = max(static_cast<int>((static_cast<Real>(centre) - reach) / step + 1), 0);
      end = static_cast<int>(
          min(static_cast<int64_t>((static_cast<Real>(centre) + reach) / step + 1), from));
      first_offset = static_cast<Real>(2 * to * begin - centre);
    }

    SCENEOPS_INLINE Real weight(int index) const {
      return max<Real>(reach - std::abs(first_offset + step * static_cast<Real>(index - begin)), 0);
    }
  };

  SCENEOPS_INLINE void operator()(int64_t image, int y, int x) const {
    const Window rows(y, source_sizes.height, sizes.height);
    const Window columns(x, source_sizes.width, sizes.width);
    Real sums[kColours] = {};
    Real total = 0;
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) {
        const Real weight = rows.weight(row) * columns.weight(column);
        const T* const pixel = source.at<const T>(image, 0, row, column);
        total += weight;
        SCENEOPS_UNROLL
        for (int i = 0; i < kColours; ++i) {
          sums[i] += weight * static_cast<Real>(pixel[i * source.channel_stride]);
        }
      }
    }
    T* const pixel =
        static_cast<T*>(result) + ((image * sizes.height + y) * sizes.width + x) * sizes.channels;
    SCENEOPS_UNROLL
    for (int i = 0; i < kColours; ++i) {
      const Real value = sums[i] / total * Real(scale) + Real(shift);
      pixel[i] = static_cast<T>(std::log(value < Real(least) ? Real(least) : value));
    }
    for (int64_t i = kColours; i < sizes.channels; ++i) pixel[i] = static_cast<T>(Real(0));
  }
};

void write_thumbnails(Cpu cpu, const ThumbnailParams& params);
void write_thumbnails(const Gpu& gpu, const ThumbnailParams& params);

// The odds of a pair of cells are exp(scale * score). Three steps sum them down bands of rows, then
// down whole columns, and then take each row's best match.
struct MatchParams {
  static constexpr int kBand = 64;

  Dtype dtype;
  NchwSizes sizes;      // Of the result.
  void* scores;         // (images, cells, cells), contiguous.
  double binary_scale;  // The scale over ln 2, since a GPU has an instruction for powers of 2.
  void* band_sums;      // (images, bands, cells).
  void* column_shares;  // (images, cells): one over each column's sum.
  void* result;

  SCENEOPS_INLINE int64_t cells() const { return sizes.height * sizes.width; }
  SCENEOPS_INLINE int64_t bands() const { return ceil_div(cells(), kBand); }

  template <class T>
  SCENEOPS_INLINE OpMath<T> odds(T score) const {
    return std::exp2(static_cast<OpMath<T>>(score) * static_cast<OpMath<T>>(binary_scale));
  }
};

template <class T>
struct SumBand : MatchParams {
  SCENEOPS_INLINE void operator()(int64_t item) const {
    constexpr int kAtOnce = 16;
    const int64_t band = item / cells();
    const int64_t column = item % cells();
    const int64_t first = band % bands() * kBand;
    const auto rows = static_cast<int>(min<int64_t>(kBand, cells() - first));
    const T* const top =
        static_cast<const T*>(scores) + (band / bands() * cells() + first) * cells() + column;
    OpMath<T> sum = 0;
    for (int row = 0; row < rows; row += kAtOnce) {
      T terms[kAtOnce];  // All loads are under way before any is used.
      SCENEOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) terms[k] = top[min(row + k, rows - 1) * cells()];
      SCENEOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) sum += row + k < rows ? odds(terms[k]) : 0;
    }
    static_cast<OpMath<T>*>(band_sums)[item] = sum;
  }
};

template <class Real, class Team>
struct SumColumn : MatchParams {
  SCENEOPS_INLINE void operator()(int64_t image, int y, int x) const {
    const int64_t column = y * sizes.width + x;
    Real sum = 0;
    for (int64_t band = Team::lane(); band < bands(); band += Team::kLanes) {
      sum += static_cast<const Real*>(band_sums)[(image * bands() + band) * cells() + column];
    }
    sum = Team::sum(sum);
    if (Team::lane() == 0) static_cast<Real*>(column_shares)[image * cells() + column] = 1 / sum;
  }
};

template <class T, class Team>
struct WriteMatch : MatchParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE void operator()(int64_t image, int y, int x) const {
    constexpr int kAtOnce = 8;
    const int64_t cell = y * sizes.width + x;
    const T* const own = static_cast<const T*>(scores) + (image * cells() + cell) * cells();
    const Real* const shares = static_cast<const Real*>(column_shares) + image * cells();
    const auto height = static_cast<int>(sizes.height);
    const auto width = static_cast<int>(sizes.width);
    Real row_sum = 0;
    Real total = 0;
    Real u = 0;
    Real v = 0;
    for (int column = Team::lane(); column < width; column += Team::kLanes) {
      for (int row = 0; row < height; row += kAtOnce) {
        T terms[kAtOnce];
        Real factors[kAtOnce];
        SCENEOPS_UNROLL
        for (int k = 0; k < kAtOnce; ++k) {
          const int other = min(row + k, height - 1) * width + column;
          terms[k] = own[other];
          factors[k] = shares[other];
        }
        SCENEOPS_UNROLL
        for (int k = 0; k < kAtOnce; ++k) {
          const Real term = row + k < height ? odds(terms[k]) : 0;
          const Real probability = term * factors[k] * term;  // But for the row's sum.
          const Real weight = probability * probability;
          row_sum += term;
          total += weight;
          u += weight * static_cast<Real>(column - x);
          v += weight * static_cast<Real>(row + k - y);
        }
      }
    }
    const Real share = 1 / Team::sum(row_sum);
    total = Team::sum(total) * share * share + Real(1e-20);
    u = Team::sum(u) * share * share / total;
    v = Team::sum(v) * share * share / total;
    if (Team::lane() != 0) return;
    Real* const match = static_cast<Real*>(result) + 3 * image * cells() + cell;
    match[0] = u;
    match[cells()] = v;
    match[2 * cells()] = std::sqrt(total);
  }
};

void write_matches(Cpu cpu, const MatchParams& params);
void write_matches(const Gpu& gpu, const MatchParams& params);

constexpr int kCueChannels = 12;

// The source is the flow.
struct CueParams : FlowParams {
  Accessor matches;

  template <class T>
  SCENEOPS_INLINE T value_at(const Position& at) const {
    const auto minus_own = [&](const Accessor& map, int64_t axis, int64_t y, int64_t x) {
      return *map.at<const T>(at.image, axis, y, x) -
             *source.at<const T>(at.image, axis, at.y, at.x);
    };
    if (at.channel == 11) return 3 * std::sqrt(*matches.at<const T>(at.image, 2, at.y, at.x));
    if (at.channel == 10) {
      const T u = minus_own(matches, 0, at.y, at.x);
      const T v = minus_own(matches, 1, at.y, at.x);
      return 2 / (1 + u * u + v * v);
    }
    // The match, and the neighbours to the left, to the right, above and below.
    const int64_t other = at.channel / 2;
    const int64_t x = clamp_index(at.x + (other == 2 ? 1 : 0) - (other == 1 ? 1 : 0), sizes.width);
    const int64_t y = clamp_index(at.y + (other == 4 ? 1 : 0) - (other == 3 ? 1 : 0), sizes.height);
    const T difference = minus_own(other == 0 ? matches : source, at.channel % 2, y, x);
    return difference / (T(0.5) + std::abs(difference) / 4);
  }
};

// Two steps: the first merges each 2x2 block of cells into a sample, and the second fits each
// cell's affine motion to all samples. The source is the flow, whose height and width are even.
struct UpdateParams : FlowParams {
  // The channels of `controls`.
  static constexpr int kToMatch = 2;
  static constexpr int kToKeep = 3;
  static constexpr int kTrust = 4;
  static constexpr int kDecay = 5;
  static constexpr int kEmbedding = 6;
  static constexpr int kControls = 16;
  static constexpr int kDimensions = kControls - kEmbedding;
  // A sample holds the means of x, y, u and v, of those times x and times y, then its embedding,
  // the part of a logit that depends on it alone, and its centre.
  static constexpr int kMoments = 12;
  static constexpr int kBias = kMoments + kDimensions;
  static constexpr int kFields = kBias + 3;
  static constexpr int kQuads = (kFields + 3) / 4;

  Accessor matches;
  Accessor controls;
  void* samples;  // (images, kQuads, blocks, 4), so that a load takes four fields.

  SCENEOPS_INLINE int64_t cells() const { return sizes.height * sizes.width; }
  SCENEOPS_INLINE int64_t blocks() const { return cells() / 4; }

  template <class Real>
  struct Cell {
    Real controls[kControls];
    Real values[4];  // x and y from the map's centre, and the corrected u and v.

    SCENEOPS_INLINE Real share(int channel) const { return 1 / (1 + std::exp(-controls[channel])); }
    SCENEOPS_INLINE Real rate(int channel, Real low, Real high) const {
      const Real value = controls[channel];
      return std::exp(value < low ? low : (value > high ? high : value));
    }
  };

  template <class Real>
  SCENEOPS_INLINE Cell<Real> cell_at(int64_t image, int64_t y, int64_t x) const {
    const auto read = [&](const Accessor& map, int channel) {
      return *map.at<const Real>(image, channel, y, x);
    };
    Cell<Real> cell;
    SCENEOPS_UNROLL
    for (int i = 0; i < kControls; ++i) cell.controls[i] = read(controls, i);
    cell.values[0] = static_cast<Real>(2 * x - sizes.width) / 2;
    cell.values[1] = static_cast<Real>(2 * y - sizes.height) / 2;
    SCENEOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const Real corrected = read(source, axis) + cell.controls[axis];
      cell.values[2 + axis] = corrected + cell.share(kToMatch) * (read(matches, axis) - corrected);
    }
    return cell;
  }
};

template <class Real>
struct WriteSample : UpdateParams {
  SCENEOPS_INLINE void operator()(int64_t item) const {
    const int64_t image = item / blocks();
    const int64_t block = item % blocks();
    const int64_t y = block / (sizes.width / 2) * 2;
    const int64_t x = block % (sizes.width / 2) * 2;
    Real fields[4 * kQuads] = {};
    Real total = 0;
    SCENEOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const Cell<Real> cell = cell_at<Real>(image, y + k / 2, x + k % 2);
      const Real trust = cell.rate(kTrust, -20, 20);
      total += trust;
      SCENEOPS_UNROLL
      for (int i = 0; i < kMoments; ++i) {
        fields[i] += trust * cell.values[i % 4] * (i < 4 ? 1 : cell.values[i < 8 ? 0 : 1]);
      }
      SCENEOPS_UNROLL
      for (int i = 0; i < kDimensions; ++i)
        fields[kMoments + i] += cell.controls[kEmbedding + i] / 4;
      fields[kBias + 1] += cell.values[0] / 4;
      fields[kBias + 2] += cell.values[1] / 4;
    }
    fields[kBias] = std::log(total);
    SCENEOPS_UNROLL
    for (int i = 0; i < kMoments; ++i) fields[i] /= total;
    SCENEOPS_UNROLL
    for (int i = kMoments; i < kBias; ++i) fields[kBias] -= fields[i] * fields[i];
    SCENEOPS_UNROLL
    for (int i = 0; i < kQuads; ++i) {
      static_cast<Pack<Real, 4>*>(samples)[(image * kQuads + i) * blocks() + block] = {
          fields[4 * i], fields[4 * i + 1], fields[4 * i + 2], fields[4 * i + 3]};
    }
  }
};

template <class Real, class Team>
struct WriteFit : UpdateParams {
  // The samples' moments, averaged by a softmax that is rescaled whenever its maximum rises.
  SCENEOPS_INLINE void average(int64_t image, const Cell<Real>& cell,
                               Real (&means)[kMoments]) const {
    const Real decay = cell.rate(kDecay, -5, 3);
    const auto* const first =
        static_cast<const Pack<Real, 4>*>(samples) + image * kQuads * blocks();
    const auto count = static_cast<int>(blocks());
    Real highest = -1e30F;
    Real total = 0;
    for (int block = Team::lane(); block < count; block += Team::kLanes) {
      Real fields[4 * kQuads];
      SCENEOPS_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        const Pack<Real, 4> quad = first[i * count + block];
        SCENEOPS_UNROLL
        for (int k = 0; k < 4; ++k) fields[4 * i + k] = quad.values[k];
      }
      Real affinity = 0;
      SCENEOPS_UNROLL
      for (int i = 0; i < kDimensions; ++i) {
        affinity += cell.controls[kEmbedding + i] * fields[kMoments + i];
      }
      const Real dx = fields[kBias + 1] - cell.values[0];
      const Real dy = fields[kBias + 2] - cell.values[1];
      const Real logit = fields[kBias] + 2 * affinity - decay * std::sqrt(dx * dx + dy * dy);
      const bool rises = logit > highest;
      const Real ratio = std::exp(-std::abs(logit - highest));
      const Real kept = rises ? ratio : 1;
      const Real weight = rises ? 1 : ratio;
      highest = rises ? logit : highest;
      total = total * kept + weight;
      SCENEOPS_UNROLL
      for (int i = 0; i < kMoments; ++i) means[i] = means[i] * kept + weight * fields[i];
    }
    Real share = std::exp(highest - Team::max(highest));
    share /= Team::sum(total * share);
    SCENEOPS_UNROLL
    for (int i = 0; i < kMoments; ++i) means[i] = Team::sum(means[i] * share);
  }

  SCENEOPS_INLINE void operator()(int64_t image, int y, int x) const {
    const Cell<Real> cell = cell_at<Real>(image, y, x);
    Real means[kMoments] = {};
    average(image, cell, means);
    if (Team::lane() != 0) return;
    const auto covariance = [&](int axis, int i) {
      return means[4 + 4 * axis + i] - means[axis] * means[i];
    };
    const Real xx = covariance(0, 0) + 1;
    const Real xy = covariance(0, 1);
    const Real yy = covariance(1, 1) + 1;
    const Real dx = cell.values[0] - means[0];
    const Real dy = cell.values[1] - means[1];
    SCENEOPS_UNROLL
    for (int i = 2; i < 4; ++i) {
      const Real change =
          covariance(0, i) * (yy * dx - xy * dy) + covariance(1, i) * (xx * dy - xy * dx);
      const Real fit = means[i] + change / (xx * yy - xy * xy);
      static_cast<Real*>(result)[(2 * image + i - 2) * cells() + y * sizes.width + x] =
          fit + cell.share(kToKeep) * (cell.values[i] - fit);
    }
  }
};

void write_update(Cpu cpu, const UpdateParams& params);
void write_update(const Gpu& gpu, const UpdateParams& params);

}  // namespace sceneops::correlation_ops
