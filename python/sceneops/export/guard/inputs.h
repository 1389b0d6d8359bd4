// Checks a package's inputs, and lays them out as its kernels expect. Packages are compiled with
// this text before their own. It reads no tensor's values, so it never waits for a GPU.

#include <torch/csrc/inductor/aoti_runtime/utils.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace sceneops_guard {
namespace {

using Tensor = torch::aot_inductor::RAIIAtenTensorHandle;

constexpr int64_t kAnySize = -1;
constexpr uintptr_t kGpuAlignment = 16;

// What the package was compiled for.
struct Parameter {
  const char* name;
  const char* description;
  int32_t dtype;
  int32_t device_type;
  std::vector<int64_t> sizes;
  bool takes_uint8;        // Which is scaled to 0..1.
  bool takes_frames;       // uint8 (N, H, W, 3) RGB, in place of (N, 3, H, W).
  bool is_bgr;             // So that frames have their channels reversed.
  bool is_batch_optional;  // Whether a batch of one may lack its first axis.
  bool is_written;
};

template <typename Value>
Value get(AOTITorchError (*getter)(AtenTensorHandle, Value*), AtenTensorHandle tensor) {
  Value value{};
  AOTI_TORCH_ERROR_CODE_CHECK(getter(tensor, &value));
  return value;
}

std::string dtype_name(int32_t dtype) {
#define SCENEOPS_NAME(name) \
  if (dtype == aoti_torch_dtype_##name()) return #name
  SCENEOPS_NAME(float16);
  SCENEOPS_NAME(bfloat16);
  SCENEOPS_NAME(float32);
  SCENEOPS_NAME(float64);
  SCENEOPS_NAME(complex64);
  SCENEOPS_NAME(complex128);
  SCENEOPS_NAME(bool);
  SCENEOPS_NAME(uint8);
  SCENEOPS_NAME(uint16);
  SCENEOPS_NAME(int8);
  SCENEOPS_NAME(int16);
  SCENEOPS_NAME(int32);
  SCENEOPS_NAME(int64);
#undef SCENEOPS_NAME
  return "dtype " + std::to_string(dtype);
}

std::string device_name(AtenTensorHandle tensor) {
  const int32_t type = get(aoti_torch_get_device_type, tensor);
  if (type == aoti_torch_device_type_cuda()) {
    return "cuda:" + std::to_string(get(aoti_torch_get_device_index, tensor));
  }
  if (type == aoti_torch_device_type_cpu()) return "cpu";
  return type == aoti_torch_device_type_meta() ? "meta" : "another device";
}

bool is_dense(AtenTensorHandle tensor) {
  return get(aoti_torch_is_defined, tensor) &&
         get(aoti_torch_get_layout, tensor) == aoti_torch_layout_strided();
}

// "float32 (2, 3) on cpu"
std::string describe(const Tensor& tensor) {
  if (!is_dense(tensor)) return "no dense tensor";
  const int64_t rank = get(aoti_torch_get_dim, tensor);
  std::string text = dtype_name(get(aoti_torch_get_dtype, tensor)) + " (";
  for (int64_t axis = 0; axis < rank; ++axis) {
    text += (axis == 0 ? "" : ", ") + std::to_string(tensor.sizes()[axis]);
  }
  return text + (rank == 1 ? ",) on " : ") on ") + device_name(tensor);
}

bool fits(const Parameter& parameter, const Tensor& tensor) {
  if (!is_dense(tensor)) return false;
  const int32_t dtype = get(aoti_torch_get_dtype, tensor);
  const std::vector<int64_t>& sizes = parameter.sizes;
  return (dtype == parameter.dtype ||
          (parameter.takes_uint8 && dtype == aoti_torch_dtype_uint8())) &&
         get(aoti_torch_get_device_type, tensor) == parameter.device_type &&
         get(aoti_torch_get_dim, tensor) == static_cast<int64_t>(sizes.size()) &&
         std::equal(sizes.begin(), sizes.end(), tensor.sizes(), [](int64_t wanted, int64_t size) {
           return wanted == kAnySize || size == wanted;
         });
}

Tensor share(AtenTensorHandle tensor) {
  return get(aoti_torch_new_tensor_handle, tensor);
}

Tensor view(AtenTensorHandle tensor, const std::vector<int64_t>& sizes,
            const std::vector<int64_t>& strides, int64_t offset = 0) {
  AtenTensorHandle handle = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(
      tensor, static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(), offset, &handle));
  return handle;
}

// A (N, 3, H, 3) tensor has its channels first.
bool are_frames(const Parameter& parameter, const Tensor& tensor) {
  return parameter.takes_frames && is_dense(tensor) &&
         get(aoti_torch_get_dtype, tensor) == aoti_torch_dtype_uint8() &&
         get(aoti_torch_get_dim, tensor) == 4 && tensor.sizes()[1] != 3 && tensor.sizes()[3] == 3;
}

// A view of the tensor with the axes that the package was compiled for, if it has another form.
Tensor with_compiled_axes(const Parameter& parameter, const Tensor& tensor) {
  if (!is_dense(tensor)) return share(tensor);
  const int64_t rank = get(aoti_torch_get_dim, tensor);
  std::vector<int64_t> sizes(tensor.sizes(), tensor.sizes() + rank);
  std::vector<int64_t> strides(tensor.strides(), tensor.strides() + rank);
  if (are_frames(parameter, tensor)) {
    std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  } else if (parameter.is_batch_optional && sizes.size() + 1 == parameter.sizes.size()) {
    sizes.insert(sizes.begin(), 1);
    strides.insert(strides.begin(), 0);
  } else {
    return share(tensor);
  }
  return view(tensor, sizes, strides);
}

// Of a (N, 3, H, W) tensor.
Tensor channel(const Tensor& images, int64_t index) {
  const int64_t* sizes = images.sizes();
  const int64_t* strides = images.strides();
  return view(images, {sizes[0], sizes[2], sizes[3]}, {strides[0], strides[2], strides[3]},
              index * strides[1]);
}

void copy(AtenTensorHandle target, AtenTensorHandle source) {
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(target, source, /*non_blocking=*/0));
}

void divide(AtenTensorHandle tensor, float divisor) {
  AtenTensorHandle scalar = nullptr;
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_scalar_to_tensor_float32(divisor, &scalar));
  // The call takes over its arguments, and leaves its result in the first one's place.
  std::array<uint64_t, 2> stack = {reinterpret_cast<uintptr_t>(share(tensor).release()),
                                   reinterpret_cast<uintptr_t>(scalar)};
  AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_call_dispatcher("aten::div_", "Tensor", stack.data()));
  const Tensor result(reinterpret_cast<AtenTensorHandle>(stack[0]));
}

// The inputs of one call.
class Inputs {
 public:
  // Takes over the handles, and throws unless each fits its parameter.
  Inputs(const std::vector<Parameter>& parameters, AtenTensorHandle* handles, int32_t device_index)
      : parameters_(parameters),
        handles_(handles),
        given_(torch::aot_inductor::steal_from_raw_handles_to_raii_handles(handles,
                                                                           parameters.size())) {
    for (size_t i = 0; i < given_.size(); ++i) {
      tensors_.push_back(with_compiled_axes(parameters[i], given_[i]));
      if (!fits(parameters[i], tensors_[i])) {
        refuse(i, std::string("compiled for ") + parameters[i].description);
      }
      if (is_on_gpu(i) && get(aoti_torch_get_device_index, tensors_[i]) != device_index) {
        refuse(i, "loaded on GPU " + std::to_string(device_index));
      }
    }
  }

  int64_t size(size_t input, int64_t axis) const { return tensors_[input].sizes()[axis]; }

  // Throws unless a condition on the sizes of the `involved` inputs holds.
  void require(bool holds, const char* condition, std::initializer_list<size_t> involved) const {
    if (holds) return;
    std::string message = std::string("the package was compiled for ") + condition;
    for (const size_t i : involved) {
      message += i == *involved.begin() ? ", got input '" : " and input '";
      message += parameters_[i].name + ("': " + describe(given_[i]));
    }
    throw std::runtime_error(message);
  }

  // Gives an input its parameter's dtype and these strides, which leave no gaps.
  void lay_out(size_t input, std::initializer_list<int64_t> strides) {
    Tensor& tensor = tensors_[input];
    const Parameter& parameter = parameters_[input];
    const auto rank = static_cast<int64_t>(strides.size());
    const bool is_converted = get(aoti_torch_get_dtype, tensor) != parameter.dtype;
    bool is_in_place =
        !is_converted &&
        (!is_on_gpu(input) || reinterpret_cast<uintptr_t>(tensor.data_ptr()) % kGpuAlignment == 0);
    if (is_in_place && std::equal(strides.begin(), strides.end(), tensor.strides())) return;
    for (int64_t axis = 0; axis < rank; ++axis) {
      is_in_place &= size(input, axis) == 1 || tensor.strides()[axis] == strides.begin()[axis];
    }

    if (is_in_place) {
      // Even the stride of a single row can change the layout that a convolution returns.
      tensor = view(tensor, {tensor.sizes(), tensor.sizes() + rank}, strides);
      return;
    }
    AtenTensorHandle handle = nullptr;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
        rank, tensor.sizes(), strides.begin(), parameter.dtype, parameter.device_type,
        get(aoti_torch_get_device_index, tensor), &handle));
    Tensor laid_out(handle);
    if (parameter.is_bgr && are_frames(parameter, given_[input])) {
      for (int64_t i = 0; i < 3; ++i) copy(channel(laid_out, i), channel(tensor, 2 - i));
    } else {
      copy(laid_out, tensor);
    }
    if (is_converted) divide(laid_out, 255);
    if (parameter.is_written) written_.emplace_back(std::move(tensor), share(laid_out));
    tensor = std::move(laid_out);
  }

  // Puts the handles back, for the compiled code to take over.
  void hand_on() {
    for (size_t i = 0; i < tensors_.size(); ++i) handles_[i] = tensors_[i].release();
  }

  // Takes what the compiled code wrote to a copy to the caller's tensor.
  void write_back() const {
    for (const auto& [original, laid_out] : written_) copy(original, laid_out);
  }

 private:
  bool is_on_gpu(size_t input) const {
    return parameters_[input].device_type == aoti_torch_device_type_cuda();
  }

  [[noreturn]] void refuse(size_t input, const std::string& expectation) const {
    throw std::runtime_error(std::string("input '") + parameters_[input].name +
                             "': the package was " + expectation + ", got " +
                             describe(given_[input]));
  }

  const std::vector<Parameter>& parameters_;
  AtenTensorHandle* handles_;
  std::vector<Tensor> given_;
  std::vector<Tensor> tensors_;
  std::vector<std::pair<Tensor, Tensor>> written_;
};

}  // namespace
}  // namespace sceneops_guard
