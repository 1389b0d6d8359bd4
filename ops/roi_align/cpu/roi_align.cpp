// Divides the work among threads. Vectors run along channels, so where rois read an NCHW image
// densely, a thread works on a staged copy of one block of channels, with each pixel's adjacent.

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/roi_align/cpu/footprint.h"
#include "ops/roi_align/cpu/loops.h"
#include "ops/roi_align/cpu/tap_table.h"
#include "ops/roi_align/kernels.h"

namespace sceneops::roi_align_ops {
namespace {

// Moving a pixel's block costs about half as much as one tap on its separate planes.
bool is_worth_staging(int64_t reads, int64_t pixels, int64_t channels) {
  constexpr int kMinChannels = 4;
  return channels >= kMinChannels && 2 * reads >= pixels;
}

struct WorkItem {
  RoiGroup group;
  int64_t first_channel;
  int64_t channels;  // At most one block if staged.
  bool staged;
};

// A thread's workspace, in blocks. It is not filled, since a pass may touch little of it.
template <class T>
class BlockBuffer {
 public:
  T* with_room_for(int64_t blocks) {
    if (room_ < blocks) {
      blocks_.reset();
      blocks_ = std::make_unique_for_overwrite<Block[]>(blocks);
      room_ = blocks;
    }
    return reinterpret_cast<T*>(blocks_.get());
  }

 private:
  struct alignas(kBlockBytes) Block {
    T channels[kBlockChannels<T>];
  };

  std::unique_ptr<Block[]> blocks_;
  int64_t room_ = 0;
};

// What the two passes share.
template <class T>
class Pass {
 protected:
  static constexpr int kBlock = kBlockChannels<T>;

  struct Buffers {
    BlockBuffer<T> window;
    BlockBuffer<T> bins;
    // A group's items follow each other, and share this.
    std::optional<Footprint> footprint;
    const LiveRoi* footprint_of = nullptr;
  };

  Pass(const Pooling& pooling, const void* rois)
      : pooling_(pooling), table_(pooling, static_cast<const T*>(rois)), images_(table_.images()) {}

  // Into how many parts to cut each image's work on a block, so that every thread has some.
  int64_t parts() const {
    const int64_t blocks = std::ssize(images_) * ceil_div(pooling_.channels, kBlock);
    return ceil_div(int64_t{thread_count()}, std::max<int64_t>(blocks, 1));
  }

  void add_item_for_each_block(const RoiGroup& group, bool staged) {
    for (int64_t channel = 0; channel < pooling_.channels; channel += kBlock) {
      items_.push_back(
          {group, channel, std::min<int64_t>(kBlock, pooling_.channels - channel), staged});
    }
  }

  // Work items differ widely in cost, so each thread takes the next one when it is free.
  template <class Run>
  void run_items(const Run& run) const {
    int64_t cost = 0;
    for (const WorkItem& item : items_) cost += item.group.reads * item.channels;
    const int64_t workers = std::min<int64_t>(thread_count(), std::ssize(items_));
    if (workers == 0) return;
    std::atomic<size_t> next = 0;
    parallel_ranges(workers, cost / workers, [&](int64_t /*begin*/, int64_t /*end*/) {
      Buffers buffers;
      for (size_t i = next++; i < items_.size(); i = next++) run(items_[i], buffers);
    });
  }

  // Where a roi's bins start in the output or its gradient.
  int64_t bins_offset(int64_t roi, int64_t channel) const {
    return (roi * pooling_.channels + channel) * pooling_.bins();
  }

  template <class Pixel>
  static Planes<Pixel> planes_of(const Accessor& maps, int64_t image, int64_t channel) {
    return {maps.at<Pixel>(image, channel, 0, 0), maps.channel_stride, maps.row_stride,
            maps.column_stride};
  }

  template <class Pixel>
  static Planes<Pixel> staged_planes(Pixel* window, const RoiGroup& group) {
    return {window,
            1,
            int64_t{group.columns.size()} * kBlock,
            kBlock,
            group.rows.begin,
            group.columns.begin};
  }

  const Pooling pooling_;
  const TapTable<T> table_;
  const std::vector<RoiGroup> images_;
  const Loops<T> loops_ = loops<T>();
  std::vector<WorkItem> items_;
};

template <class Pixel, class T = OpMath<Pixel>>
class Forward : Pass<T> {
 public:
  explicit Forward(const ForwardParams& params)
      : Pass<T>(params.pooling, params.rois),
        input_(params.input),
        output_(static_cast<T*>(params.output)) {}

  // Of the rois that read no pixel, it clears those for which is_own(roi) holds.
  template <class IsOwn>
  void run(const IsOwn& is_own) {
    for (const int64_t roi : table_.empty_rois()) {
      if (!is_own(roi)) continue;
      std::fill_n(output_ + this->bins_offset(roi, 0), pooling_.channels * pooling_.bins(), 0);
    }
    for (const RoiGroup& image : this->images_) add_items(image);
    this->run_items([&](const WorkItem& item, Buffers& buffers) {
      item.staged ? pool_staged(item, buffers) : pool_in_place(item, buffers);
    });
  }

 private:
  using Pass<T>::kBlock, Pass<T>::loops_, Pass<T>::pooling_, Pass<T>::table_;
  using typename Pass<T>::Buffers;

  RoiGroup in_whole_strips(RoiGroup group) const {
    group.columns = Footprint::whole_strips(group.columns, pooling_.width);
    return group;
  }

  bool is_staged(const RoiGroup& image) const {
    // Only the footprint is copied, but the whole window is allocated.
    constexpr int kMaxPixelsPerRead = 16;
    const auto pays = [&](int64_t pixels) {
      return is_worth_staging(image.reads, pixels, pooling_.channels);
    };
    if (input_.channel_stride == 1 || !pays(0)) return false;
    return pays(image.pixels()) || (image.pixels() <= kMaxPixelsPerRead * image.reads &&
                                    pays(Footprint(table_, image).pixels()));
  }

  void add_items(const RoiGroup& image) {
    const bool staged = is_staged(in_whole_strips(image));
    const size_t count = image.rois.size();
    const size_t step = staged ? ceil_div(count, this->parts()) : 1;
    for (size_t first = 0; first < count; first += step) {
      const RoiGroup part(image.rois.subspan(first, std::min(step, count - first)));
      if (staged) {
        this->add_item_for_each_block(in_whole_strips(part), true);
      } else {
        this->items_.push_back({part, 0, pooling_.channels, false});
      }
    }
  }

  template <class Source>
  void pool_block(const Loops<Source>& loops, const LiveRoi& roi,
                  const Planes<const Source>& planes, int64_t first_channel, int channels,
                  Buffers& buffers) const {
    const int count = pooling_.bins();
    T* const bins = buffers.bins.with_room_for(count);
    loops.pool_block(table_.taps_of(roi), planes, bins);
    loops_.transpose(bins, kBlock, 1, count, channels,
                     output_ + this->bins_offset(roi.index, first_channel), count);
  }

  // Rows are staged as the rois come to need them, so that they are still in the cache.
  void pool_staged(const WorkItem& item, Buffers& buffers) const {
    const RoiGroup& group = item.group;
    if (buffers.footprint_of != group.rois.data()) {
      buffers.footprint.emplace(table_, group);
      buffers.footprint_of = group.rois.data();
    }
    T* const window = buffers.window.with_room_for(group.pixels());
    const auto planes = this->template staged_planes<const T>(window, group);
    int row = planes.top;
    for (const LiveRoi& roi : group.rois) {
      for (; row < roi.rows.end; ++row) {
        T* const line = window + (row - planes.top) * planes.row_stride;
        buffers.footprint->for_each_run(row, [&](Span columns) {
          stage(item, row, columns, line + int64_t{columns.begin - planes.left} * kBlock);
        });
      }
      pool_block(loops_, roi, planes, item.first_channel, item.channels, buffers);
    }
  }

  void stage(const WorkItem& item, int row, Span columns, T* blocks) const {
    // Spare channels are computed too, and stray subnormal numbers would slow that.
    if (item.channels < kBlock) std::fill_n(blocks, int64_t{columns.size()} * kBlock, T{0});
    pixel_loops_.transpose(
        input_.at<const Pixel>(item.group.image, item.first_channel, row, columns.begin),
        input_.channel_stride, input_.column_stride, item.channels, columns.size(), blocks, kBlock);
  }

  void pool_in_place(const WorkItem& item, Buffers& buffers) const {
    const LiveRoi& roi = item.group.rois[0];
    const auto planes_from = [&](int64_t channel) {
      return this->template planes_of<const Pixel>(input_, roi.image, channel);
    };
    int64_t channel = 0;
    for (; input_.channel_stride == 1 && channel + kBlock <= item.channels; channel += kBlock) {
      pool_block(pixel_loops_, roi, planes_from(channel), channel, kBlock, buffers);
    }
    if (channel == item.channels) return;
    pixel_loops_.pool_planes(table_.taps_of(roi), planes_from(channel), item.channels - channel,
                             output_ + this->bins_offset(roi.index, channel));
  }

  const Loops<Pixel> pixel_loops_ = loops<Pixel>();
  Accessor input_;
  T* output_;
};

// A work item owns a band of rows of its channels, and takes the rois in the table's order. So the
// sums do not depend on the number of threads.
template <class T>
class Backward : Pass<T> {
 public:
  explicit Backward(const BackwardParams& params)
      : Pass<T>(params.pooling, params.rois),
        grad_(static_cast<const T*>(params.grad.data)),
        grad_input_{params.grad_input, pooling_.channels * pooling_.pixels(), pooling_.pixels(),
                    pooling_.width, 1} {}

  void run() {
    parallel_zero(grad_input_.data, pooling_.images * grad_input_.image_stride * sizeof(T));
    for (const RoiGroup& image : this->images_) add_items(image);
    this->run_items([&](const WorkItem& item, Buffers& buffers) {
      item.staged ? spread_staged(item, buffers) : spread_in_place(item);
    });
  }

 private:
  using Pass<T>::kBlock, Pass<T>::loops_, Pass<T>::pooling_, Pass<T>::table_;
  using typename Pass<T>::Buffers;

  void add_items(const RoiGroup& image) {
    const auto step = static_cast<int>(ceil_div(int64_t{image.rows.size()}, this->parts()));
    for (int top = image.rows.begin; top < image.rows.end; top += step) {
      RoiGroup band = image;
      band.rows = {top, std::min(top + step, image.rows.end)};
      band.reads /= this->parts();
      this->add_item_for_each_block(
          band, is_worth_staging(image.reads, image.pixels(), pooling_.channels));
    }
  }

  // Calls visit(taps, first channel's bins) for the rois that reach into the item's band.
  template <class Visit>
  void for_each_roi(const WorkItem& item, const Visit& visit) const {
    for (const LiveRoi& roi : item.group.rois) {
      if (roi.rows.begin < item.group.rows.end && item.group.rows.begin < roi.rows.end) {
        visit(table_.taps_of(roi), grad_ + this->bins_offset(roi.index, item.first_channel));
      }
    }
  }

  void spread_staged(const WorkItem& item, Buffers& buffers) const {
    const RoiGroup& band = item.group;
    const int count = pooling_.bins();
    T* const block_bins = buffers.bins.with_room_for(count);
    const Planes<T> planes = this->staged_planes(buffers.window.with_room_for(band.pixels()), band);
    std::fill_n(planes.data, band.pixels() * kBlock, T{0});
    std::fill_n(block_bins, int64_t{count} * kBlock, T{0});
    for_each_roi(item, [&](const RoiTaps<T>& taps, const T* bins) {
      loops_.transpose(bins, count, 1, item.channels, count, block_bins, kBlock);
      loops_.spread_block(taps, block_bins, band.rows, planes);
    });
    for (int row = 0; row < band.rows.size(); ++row) {
      loops_.transpose(
          planes.data + row * planes.row_stride, kBlock, 1, band.columns.size(), item.channels,
          grad_input_.at<T>(band.image, item.first_channel, planes.top + row, planes.left),
          grad_input_.channel_stride);
    }
  }

  void spread_in_place(const WorkItem& item) const {
    const auto planes =
        this->template planes_of<T>(grad_input_, item.group.image, item.first_channel);
    for_each_roi(item, [&](const RoiTaps<T>& taps, const T* bins) {
      loops_.spread_planes(taps, bins, item.channels, item.group.rows, planes);
    });
  }

  const T* grad_;
  Accessor grad_input_;
};

// Each level takes its turn with all rois, of which those of other levels belong to no image.
template <class Pixel, class T = OpMath<Pixel>>
void pool_levels(const PyramidParams& params) {
  const Pyramid& pyramid = params.pyramid;
  const auto row = [&](int64_t roi) {
    return pyramid.row(static_cast<const T*>(params.rois), roi);
  };
  std::vector<T> rois(params.pooling.rois * kRoiValues);
  for (int level = 0; level < pyramid.level_count; ++level) {
    const Pooling pooling = pyramid.on_level(params.pooling, level);
    for (int64_t roi = 0; roi < pooling.rois; ++roi) {
      RoiRow<T> own = row(roi);
      if (pyramid.level_of(own) != level || pooling.pixels() == 0) own.values[0] = -1;
      std::ranges::copy(own.values, &rois[roi * kRoiValues]);
    }
    Forward<Pixel>({pooling, params.dtype, params.inputs[level], rois.data(), params.output})
        .run([&](int64_t roi) { return std::max(pyramid.level_of(row(roi)), 0) == level; });
  }
}

// Returns run(Pixel{}).
template <class Run>
void dispatch_pixel(Dtype dtype, Run run) {
  if (dtype == Dtype::kFloat16) return run(Float16{});
  if (dtype == Dtype::kBFloat16) return run(BFloat16{});
  return dtype == Dtype::kFloat32 ? run(float{}) : run(double{});
}

}  // namespace

void pool(Cpu /*cpu*/, const ForwardParams& params) {
  dispatch_pixel(params.dtype, [&]<class Pixel>(Pixel) {
    Forward<Pixel>(params).run([](int64_t /*roi*/) { return true; });
  });
}

void pool_pyramid(Cpu /*cpu*/, const PyramidParams& params) {
  dispatch_pixel(params.dtype, [&]<class Pixel>(Pixel) { pool_levels<Pixel>(params); });
}

void pool_backward(Cpu /*cpu*/, const BackwardParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) { Backward<T>(params).run(); });
}

}  // namespace sceneops::roi_align_ops
