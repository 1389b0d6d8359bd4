// Divides the work among threads. Vectors run along channels, so where rois read a planar image
// densely, a thread works on a staged copy of one block of channels, with each pixel's adjacent.

#include "ops/roi_align/kernels.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/tensor_maps.h"
#include "ops/roi_align/cpu/footprint.h"
#include "ops/roi_align/cpu/loops.h"
#include "ops/roi_align/cpu/tap_table.h"

namespace sceneops::roi_align_ops {
namespace {

// Moving a pixel's block costs about half as much as one tap on its separate planes.
bool is_worth_staging(int64_t reads, int64_t pixels, int64_t channels) {
  constexpr int kMinChannels = 4;
  return channels >= kMinChannels && 2 * reads >= pixels;
}

struct Task {
  RoiGroup group;
  int64_t first_channel;
  int64_t channels;  // At most one block if staged.
  bool staged;
};

// A thread's scratch memory, in blocks. It is not filled, since a pass may touch little of it.
template <class T>
class Workspace {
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
    Workspace<T> window;
    Workspace<T> bins;
    // A group's tasks follow each other, and share this.
    std::optional<Footprint> footprint;
    const LiveRoi* footprint_of = nullptr;
  };

  Pass(const Pooling& pooling, const at::Tensor& rois)
      : pooling_(pooling), table_(pooling, rois.const_data_ptr<T>()), images_(table_.images()) {}

  // Into how many parts to cut each image's work on a block, so that every thread has some.
  int64_t parts() const {
    const int64_t blocks = std::ssize(images_) * ceil_div(pooling_.channels, kBlock);
    return ceil_div(int64_t{at::get_num_threads()}, std::max<int64_t>(blocks, 1));
  }

  void add_task_for_each_block(const RoiGroup& group, bool staged) {
    for (int64_t channel = 0; channel < pooling_.channels; channel += kBlock) {
      tasks_.push_back(
          {group, channel, std::min<int64_t>(kBlock, pooling_.channels - channel), staged});
    }
  }

  // Tasks differ widely in cost, so each thread takes the next one when it is free.
  template <class Run>
  void run_tasks(const Run& run) const {
    int64_t cost = 0;
    for (const Task& task : tasks_) cost += task.group.reads * task.channels;
    const int64_t workers = std::min<int64_t>(at::get_num_threads(), std::ssize(tasks_));
    if (workers == 0) return;
    std::atomic<size_t> next = 0;
    parallel_ranges(workers, cost / workers, [&](int64_t /*begin*/, int64_t /*end*/) {
      Buffers buffers;
      for (size_t i = next++; i < tasks_.size(); i = next++) run(tasks_[i], buffers);
    });
  }

  // Where a roi's bins start in the output or its gradient.
  int64_t bins_offset(int64_t roi, int64_t channel) const {
    return (roi * pooling_.channels + channel) * pooling_.bins();
  }

  template <class Pixel>
  static Planes<Pixel> planes_of(const Maps& maps, int64_t image, int64_t channel) {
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
  std::vector<Task> tasks_;
};

template <class Pixel, class T = Wide<Pixel>>
class Forward : Pass<T> {
 public:
  Forward(const Pooling& pooling, const at::Tensor& input, const at::Tensor& rois,
          const at::Tensor& output)
      : Pass<T>(pooling, rois), input_(maps_of(input)), output_(output.mutable_data_ptr<T>()) {}

  void run() {
    for (const int64_t roi : table_.empty_rois()) {
      std::fill_n(output_ + this->bins_offset(roi, 0), pooling_.channels * pooling_.bins(), 0);
    }
    for (const RoiGroup& image : this->images_) add_tasks(image);
    this->run_tasks([&](const Task& task, Buffers& buffers) {
      task.staged ? pool_staged(task, buffers) : pool_in_place(task, buffers);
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

  void add_tasks(const RoiGroup& image) {
    const bool staged = is_staged(in_whole_strips(image));
    const size_t count = image.rois.size();
    const size_t step = staged ? ceil_div(count, this->parts()) : 1;
    for (size_t first = 0; first < count; first += step) {
      const RoiGroup part(image.rois.subspan(first, std::min(step, count - first)));
      if (staged) {
        this->add_task_for_each_block(in_whole_strips(part), true);
      } else {
        this->tasks_.push_back({part, 0, pooling_.channels, false});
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
  void pool_staged(const Task& task, Buffers& buffers) const {
    const RoiGroup& group = task.group;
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
          stage(task, row, columns, line + int64_t{columns.begin - planes.left} * kBlock);
        });
      }
      pool_block(loops_, roi, planes, task.first_channel, task.channels, buffers);
    }
  }

  void stage(const Task& task, int row, Span columns, T* blocks) const {
    // Spare channels are computed too, and stray subnormal numbers would slow that.
    if (task.channels < kBlock) std::fill_n(blocks, int64_t{columns.size()} * kBlock, T{0});
    pixel_loops_.transpose(
        input_.at<const Pixel>(task.group.image, task.first_channel, row, columns.begin),
        input_.channel_stride, input_.column_stride, task.channels, columns.size(), blocks, kBlock);
  }

  void pool_in_place(const Task& task, Buffers& buffers) const {
    const LiveRoi& roi = task.group.rois[0];
    const auto planes_from = [&](int64_t channel) {
      return this->template planes_of<const Pixel>(input_, roi.image, channel);
    };
    int64_t channel = 0;
    for (; input_.channel_stride == 1 && channel + kBlock <= task.channels; channel += kBlock) {
      pool_block(pixel_loops_, roi, planes_from(channel), channel, kBlock, buffers);
    }
    if (channel == task.channels) return;
    pixel_loops_.pool_planes(table_.taps_of(roi), planes_from(channel), task.channels - channel,
                             output_ + this->bins_offset(roi.index, channel));
  }

  const Loops<Pixel> pixel_loops_ = loops<Pixel>();
  Maps input_;
  T* output_;
};

// A task owns a band of rows of its channels, and takes the rois in the table's order. So the sums
// do not depend on the number of threads.
template <class T>
class Backward : Pass<T> {
 public:
  // `grad` is contiguous, and `grad_input` is contiguous and zero.
  Backward(const Pooling& pooling, const at::Tensor& grad, const at::Tensor& rois,
           const at::Tensor& grad_input)
      : Pass<T>(pooling, rois), grad_(grad.const_data_ptr<T>()), grad_input_(maps_of(grad_input)) {}

  void run() {
    for (const RoiGroup& image : this->images_) add_tasks(image);
    this->run_tasks([&](const Task& task, Buffers& buffers) {
      task.staged ? spread_staged(task, buffers) : spread_in_place(task);
    });
  }

 private:
  using Pass<T>::kBlock, Pass<T>::loops_, Pass<T>::pooling_, Pass<T>::table_;
  using typename Pass<T>::Buffers;

  void add_tasks(const RoiGroup& image) {
    const auto step = static_cast<int>(ceil_div(int64_t{image.rows.size()}, this->parts()));
    for (int top = image.rows.begin; top < image.rows.end; top += step) {
      RoiGroup band = image;
      band.rows = {top, std::min(top + step, image.rows.end)};
      band.reads /= this->parts();
      this->add_task_for_each_block(
          band, is_worth_staging(image.reads, image.pixels(), pooling_.channels));
    }
  }

  // Calls visit(taps, first channel's bins) for the rois that reach into the task's band.
  template <class Visit>
  void for_each_roi(const Task& task, const Visit& visit) const {
    for (const LiveRoi& roi : task.group.rois) {
      if (roi.rows.begin < task.group.rows.end && task.group.rows.begin < roi.rows.end) {
        visit(table_.taps_of(roi), grad_ + this->bins_offset(roi.index, task.first_channel));
      }
    }
  }

  void spread_staged(const Task& task, Buffers& buffers) const {
    const RoiGroup& band = task.group;
    const int count = pooling_.bins();
    T* const block_bins = buffers.bins.with_room_for(count);
    const Planes<T> planes = this->staged_planes(buffers.window.with_room_for(band.pixels()), band);
    std::fill_n(planes.data, band.pixels() * kBlock, T{0});
    std::fill_n(block_bins, int64_t{count} * kBlock, T{0});
    for_each_roi(task, [&](const RoiTaps<T>& taps, const T* bins) {
      loops_.transpose(bins, count, 1, task.channels, count, block_bins, kBlock);
      loops_.spread_block(taps, block_bins, band.rows, planes);
    });
    for (int row = 0; row < band.rows.size(); ++row) {
      loops_.transpose(
          planes.data + row * planes.row_stride, kBlock, 1, band.columns.size(), task.channels,
          grad_input_.at<T>(band.image, task.first_channel, planes.top + row, planes.left),
          grad_input_.channel_stride);
    }
  }

  void spread_in_place(const Task& task) const {
    const auto planes =
        this->template planes_of<T>(grad_input_, task.group.image, task.first_channel);
    for_each_roi(task, [&](const RoiTaps<T>& taps, const T* bins) {
      loops_.spread_planes(taps, bins, task.channels, task.group.rows, planes);
    });
  }

  const T* grad_;
  Maps grad_input_;
};

// Returns run(Pixel{}).
template <class Run>
void with_pixel(Scalar scalar, Run run) {
  if (scalar == Scalar::kFloat16) return run(Float16{});
  if (scalar == Scalar::kBFloat16) return run(BFloat16{});
  return scalar == Scalar::kFloat32 ? run(float{}) : run(double{});
}

}  // namespace

template <>
void CpuKernels::forward(const Pooling& pooling, const at::Tensor& input, const at::Tensor& rois,
                         const at::Tensor& output) {
  const Scratch sums(output, wide_type(output), at::MemoryFormat::Contiguous);
  with_pixel(scalar_of(input), [&]<class Pixel>(Pixel) {
    Forward<Pixel>(pooling, input, rois, sums.tensor()).run();
  });
  sums.deliver();
}

template <>
void CpuKernels::backward(const Pooling& pooling, const at::Tensor& grad, const at::Tensor& rois,
                          const at::Tensor& grad_input) {
  const Scratch sums(grad_input, wide_type(grad), at::MemoryFormat::Contiguous);
  const at::Tensor bins = packed_wide(grad);
  with_real(bins,
            [&]<class T>(T) { Backward<T>(pooling, bins, rois, sums.tensor().zero_()).run(); });
  sums.deliver();
}

}  // namespace sceneops::roi_align_ops
