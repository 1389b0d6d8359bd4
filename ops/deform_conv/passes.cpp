// Both passes work in NHWC, where the channels of a corner are adjacent, on one chunk of output
// pixels at a time. Kernels gather its columns, and torch multiplies them. In half precision on
// tensor cores, one kernel does both for the forward pass.

#include "ops/deform_conv/passes.h"

#include <ATen/Context.h>
#include <ATen/ops/bmm.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/deform_conv/kernels.h"

namespace sceneops::deform_conv_ops {
namespace {

Geometry geometry_of(const Arguments& arguments) {
  const auto number = [](const c10::SymInt& value) { return static_cast<int>(value.expect_int()); };
  const auto axis = [&](int i) {
    return Axis{number(arguments.input.size(2 + i)),  number(arguments.offset.size(2 + i)),
                number(arguments.weight.size(2 + i)), number(arguments.stride[i]),
                number(arguments.padding[i]),         number(arguments.dilation[i])};
  };
  return {axis(0),
          axis(1),
          number(arguments.input.size(1)),
          number(arguments.weight.size(0)),
          number(arguments.groups),
          number(arguments.offset_groups)};
}

void transpose_matrices(const at::Tensor& source, int64_t rows, int64_t columns,
                        const at::Tensor& bias, const at::Tensor& target) {
  const TransposeParams params{dtype_of(source),
                               dtype_of(target),
                               address<void>(source),
                               address<void>(bias),
                               address<void>(target),
                               source.size(0),
                               rows,
                               columns};
  on_device(source.device(), [&](auto device) { transpose(device, params); });
}

// An (N, C, H, W) tensor as a contiguous, aligned (N, H, W, C) of its kernel type.
at::Tensor to_nhwc(const at::Tensor& tensor) {
  const at::Tensor map = tensor.to(kernel_type(tensor));
  at::Tensor view = map.permute({0, 2, 3, 1});
  if (view.is_contiguous() && is_aligned(map)) return view;
  at::Tensor copy = allocate(view.sym_sizes(), map.scalar_type(), map);
  if (!map.is_contiguous()) return copy.copy_(view);
  transpose_matrices(map, map.size(1), map.size(2) * map.size(3), {}, copy);
  return copy;
}

// Uninitialised room for the NHWC form of `map`.
at::Tensor nhwc_like(const at::Tensor& map, at::ScalarType type) {
  return allocate({map.size(0), map.size(2), map.size(3), map.size(1)}, type, map);
}

void write_nchw(const at::Tensor& nhwc, const at::Tensor& bias, const at::Tensor& result) {
  const OutputBuffer buffer(result, kernel_type(result));
  transpose_matrices(nhwc, result.size(2) * result.size(3), result.size(1), bias, buffer.tensor());
  buffer.copy_back();
}

// Null for an undefined tensor.
void* from_image(const at::Tensor& map, int64_t image) {
  if (!map.defined()) return nullptr;
  return address<char>(map) + image * (map.numel() / map.size(0)) * map.element_size();
}

// Cuts the output pixels into equal chunks, whose samples and columns fit a fixed budget.
class Chunks {
 public:
  Chunks(const Arguments& arguments, const Geometry& geometry, bool has_columns)
      : geometry_(geometry),
        offset_(arguments.offset),
        mask_(arguments.mask),
        total_(arguments.input.size(0) * geometry.output_pixels()) {
    const at::Tensor& input = arguments.input;
    if (input.is_cpu() || (mask_.defined() && mask_.scalar_type() != offset_.scalar_type())) {
      offset_ = to_opmath(offset_);
      mask_ = to_opmath(mask_);
    }
    // The CPU's columns should stay in its cache, and a GPU's products should fill it.
    const int64_t budget = input.is_cpu() ? 16 << 20 : 256 << 20;
    const at::ScalarType type = kernel_type(input);
    const auto sample_bytes = static_cast<int64_t>(
        geometry.samples_per_pixel() *
        (type == at::kDouble ? sizeof(Sample<double>) : sizeof(Sample<float>)));
    const int64_t column_size = has_columns ? geometry.column_size() : 0;
    const int64_t bytes = sample_bytes + column_size * static_cast<int64_t>(c10::elementSize(type));
    size_ = ceil_div(total_, ceil_div(total_, max<int64_t>(budget / bytes, 1)));
    samples_ = allocate({size_ * sample_bytes}, at::kByte, input);
    if (has_columns) columns_ = allocate({size_, column_size}, type, input);
  }

  // Writes each chunk's samples, and calls run(chunk, its first image).
  template <class Run>
  void for_each(const Run& run) const {
    const int64_t area = geometry_.output_pixels();
    const int64_t most_images = kMaxPixels / geometry_.input_pixels();
    for (int64_t start = 0; start < total_;) {
      const int64_t image = start / area;
      const int64_t end = std::min({start + size_, (image + most_images) * area, total_});
      const Chunk chunk{geometry_, static_cast<int>(start % area), static_cast<int>(end - start),
                        address<void>(samples_)};
      const SampleParams params{chunk, dtype_of(offset_), accessor_from(offset_, image),
                                accessor_from(mask_, image)};
      on_device(offset_.device(), [&](auto device) { write_samples(device, params); });
      run(chunk, image);
      start = end;
    }
  }

  ColumnParams column_params(const Chunk& chunk, int64_t image, const at::Tensor& input) const {
    return {chunk, dtype_of(input), from_image(input, image), address<void>(columns_)};
  }

  // (groups, pixels, taps * channels of a group)
  at::Tensor columns(const Chunk& chunk) const {
    return by_group(columns_.narrow(0, 0, chunk.pixels));
  }

  // The chunk's part of an NHWC output, as (groups, pixels, filters of a group).
  at::Tensor part_of(const at::Tensor& output, const Chunk& chunk, int64_t image) const {
    const int64_t start = image * geometry_.output_pixels() + chunk.first;
    return by_group(output.view({total_, -1}).narrow(0, start, chunk.pixels));
  }

 private:
  static Accessor accessor_from(const at::Tensor& map, int64_t image) {
    Accessor accessor = accessor_of(map);
    if (map.defined())
      accessor.data = address<char>(map) + image * map.stride(0) * map.element_size();
    return accessor;
  }

  at::Tensor by_group(const at::Tensor& rows) const {
    return rows.view({rows.size(0), geometry_.groups, -1}).transpose(0, 1);
  }

  Geometry geometry_;
  at::Tensor offset_;
  at::Tensor mask_;
  int64_t total_;
  int64_t size_;
  at::Tensor samples_;
  at::Tensor columns_;
};

// NHWC filters as (groups, filters of a group, taps * channels of a group).
at::Tensor filters_by_group(const at::Tensor& weight, const Geometry& geometry) {
  return weight.view({geometry.groups, geometry.filters / geometry.groups, -1});
}

// Half factors give a float32 product, so that nothing is rounded between chunks.
void add_product(const at::Tensor& sums, const at::Tensor& left, const at::Tensor& right) {
  if (left.scalar_type() == sums.scalar_type()) {
    sums.baddbmm_(left, right);
  } else {
    sums.add_(at::bmm(left, right, sums.scalar_type()));
  }
}

}  // namespace

void run_forward(const Arguments& arguments, const at::Tensor& bias, const at::Tensor& output) {
  const Geometry geometry = geometry_of(arguments);
  const at::Tensor input = to_nhwc(arguments.input);
  const at::Tensor weight = to_nhwc(arguments.weight);
  const at::Tensor shifts = contiguous_as(bias, input.scalar_type());
  bool is_fused = false;
  if (input.is_cuda()) {
    on_gpu(input.device(), [&](auto gpu) { is_fused = can_fuse(gpu, geometry, dtype_of(input)); });
  }
  const Chunks chunks(arguments, geometry, !is_fused);
  if (is_fused) {
    chunks.for_each([&](const Chunk& chunk, int64_t image) {
      const FusedParams params{chunk,
                               dtype_of(input),
                               from_image(input, image),
                               address<void>(weight),
                               address<void>(shifts),
                               from_image(output, image)};
      on_gpu(input.device(), [&](auto gpu) { convolve_fused(gpu, params); });
    });
    return;
  }

  const at::Tensor filters = filters_by_group(weight, geometry).transpose(1, 2);
  const at::Tensor products = nhwc_like(output, input.scalar_type());
  chunks.for_each([&](const Chunk& chunk, int64_t image) {
    const ColumnParams params = chunks.column_params(chunk, image, input);
    on_device(input.device(), [&](auto device) { gather_columns(device, params); });
    at::Tensor part = chunks.part_of(products, chunk, image);
    at::bmm_out(part, chunks.columns(chunk), filters);
  });
  write_nchw(products, shifts, output);
}

void run_backward(const Arguments& arguments, const at::Tensor& grad, const InputGradients& grads) {
  const Geometry geometry = geometry_of(arguments);
  const at::ScalarType type = opmath_type(grad);
  const at::Tensor input = to_nhwc(arguments.input);
  const at::Tensor filters = filters_by_group(to_nhwc(arguments.weight), geometry);
  const at::Tensor grad_output = to_nhwc(grad);
  const auto nhwc_zeros = [&](const at::Tensor& result) {
    return result.defined() ? nhwc_like(result, type).zero_() : at::Tensor();
  };
  const at::Tensor grad_input = nhwc_zeros(grads.input);
  const at::Tensor grad_weight = nhwc_zeros(grads.weight);
  const OutputBuffer grad_offset(grads.offset, type);
  const OutputBuffer grad_mask(grads.mask, type);
  if (grads.offset.defined()) grad_offset.tensor().zero_();
  if (grads.mask.defined()) grad_mask.tensor().zero_();
  const bool spreads = grads.input.defined() || grads.offset.defined() || grads.mask.defined();

  const Chunks chunks(arguments, geometry, true);
  chunks.for_each([&](const Chunk& chunk, int64_t image) {
    const ColumnParams gathering = chunks.column_params(chunk, image, input);
    const at::Tensor part = chunks.part_of(grad_output, chunk, image);
    at::Tensor columns = chunks.columns(chunk);
    if (spreads) {
      at::bmm_out(columns, part, filters);
      const GradientParams params{gathering,
                                  from_image(grad_input, image),
                                  from_image(grad_offset.tensor(), image),
                                  from_image(grad_mask.tensor(), image),
                                  grad_weight.defined(),
                                  at::globalContext().deterministicAlgorithms()};
      on_device(input.device(), [&](auto device) { spread_gradient(device, params); });
    } else {
      on_device(input.device(), [&](auto device) { gather_columns(device, gathering); });
    }
    if (grad_weight.defined()) {
      add_product(filters_by_group(grad_weight, geometry), part.transpose(1, 2), columns);
    }
  });
  if (grad_input.defined()) write_nchw(grad_input, {}, grads.input);
  if (grad_weight.defined()) write_nchw(grad_weight, {}, grads.weight);
  grad_offset.copy_back();
  grad_mask.copy_back();
}

}  // namespace sceneops::deform_conv_ops
