#include "serving/captured_call.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "ops/common/torch/deferred_checks.h"
#include "serving/error.h"
#include "serving/transfers.h"
#include "serving/values.h"

namespace sceneops::serving {
namespace {

// Along an axis that may be padded, each doubling of the size has only four graphs.
std::vector<int64_t> padded_sizes(const at::Tensor& tensor, const Layout& layout) {
  constexpr uint64_t kLeastStep = 1024;
  std::vector<int64_t> sizes = tensor.sizes().vec();
  if (layout.padding_axis && tensor.is_floating_point()) {
    int64_t& size = sizes[*layout.padding_axis];
    const auto step =
        static_cast<int64_t>(std::max(std::bit_floor(static_cast<uint64_t>(size)) / 4, kLeastStep));
    size = (size + step - 1) / step * step;
  }
  return sizes;
}

class KeyWriter {
 public:
  explicit KeyWriter(const std::vector<Layout>& layouts) : layout_(layouts.data()) {}

  // Returns false if no graph can take the value.
  bool write(const c10::IValue& value) {
    if (value.isTensor()) return write_tensor(value.toTensor());
    if (value.isList() || value.isTuple()) {
      write_number('[', std::ssize(items_of(value)));
      return std::ranges::all_of(items_of(value), [&](const auto& item) { return write(item); });
    }
    if (value.isGenericDict()) {
      const c10::impl::GenericDict dict = value.toGenericDict();
      write_number('{', static_cast<int64_t>(dict.size()));
      return std::all_of(dict.begin(), dict.end(), [&](const auto& entry) {
        return !entry.key().isTensor() && write(entry.key()) && write(entry.value());
      });
    }
    if (value.isDouble()) {
      write_number('f', std::bit_cast<int64_t>(value.toDouble()));
    } else if (value.isInt() || value.isBool() || value.isNone() || value.isString()) {
      const std::string text = value.isString() ? value.toStringRef() : c10::str(value);
      write_number(value.isString() ? 's' : 'v', std::ssize(text));
      key += text;
    } else {
      return false;
    }
    return true;
  }

  void write_number(char kind, int64_t number) { key += kind + std::to_string(number) + ' '; }

  std::string key;

 private:
  bool write_tensor(const at::Tensor& tensor) {
    if (!tensor.defined() || !is_dense(tensor) || layout_->stays_on_host) return false;
    write_number('T', static_cast<int64_t>(tensor.scalar_type()));
    for (const int64_t size : padded_sizes(tensor, *layout_++)) write_number('x', size);
    return true;
  }

  const Layout* layout_;
};

// The same memory, without keeping it from the pool's later graphs.
at::Tensor unowned(const at::Tensor& tensor) {
  if (!tensor.is_cuda() || tensor.numel() == 0) {
    return at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
  }
  return at::for_blob(tensor.mutable_data_ptr(), tensor.sizes())
      .strides(tensor.strides())
      .options(tensor.options())
      .target_device(tensor.device())
      .make_tensor();
}

std::vector<at::Tensor> all_unowned(std::vector<at::Tensor> tensors) {
  std::ranges::transform(tensors, tensors.begin(), unowned);
  return tensors;
}

void require_replayable(const std::string& name, const c10::IValue& leaf) {
  const bool is_replayable =
      leaf.isTensor()
          ? is_dense(leaf.toTensor()) && !leaf.toTensor().is_conj() && !leaf.toTensor().is_neg()
          : leaf.isScalar() || leaf.isString();
  if (!is_replayable) fail(name, " is not a dense tensor");
}

at::Tensor bytes_of(const at::Tensor& tensor) {
  return tensor.contiguous().view(-1).view(at::kByte);
}

}  // namespace

std::string graph_key(const Arguments& arguments) {
  KeyWriter writer(arguments.layouts);
  at::Context& settings = at::globalContext();
  for (const at::Float32Op op : {at::Float32Op::CONV, at::Float32Op::MATMUL, at::Float32Op::RNN}) {
    writer.write_number(
        'p', static_cast<int64_t>(settings.float32Precision(at::Float32Backend::CUDA, op)));
  }
  writer.write_number('h', static_cast<int64_t>(settings.allowFP16ReductionCuBLAS()));
  writer.write_number('b', static_cast<int64_t>(settings.allowBF16ReductionCuBLAS()));
  writer.write_number('l', static_cast<int64_t>(settings.blasPreferredBackend()));
  for (const bool is_set :
       {settings.deterministicAlgorithms(), settings.deterministicCuDNN(),
        settings.userEnabledCuDNN(), settings.benchmarkCuDNN(), settings.userEnabledFlashSDP(),
        settings.userEnabledMemEfficientSDP(), settings.userEnabledMathSDP(),
        settings.userEnabledCuDNNSDP(), settings.allowFP16AccumulationCuBLAS()}) {
    writer.key += is_set ? '1' : '0';
  }
  return writer.write(arguments.values) ? std::move(writer.key) : "";
}

CapturedCall::CapturedCall(const Model& model, const Arguments& arguments, c10::Device device,
                           GraphPool& pool) {
  const DeferredChecks deferred;
  c10::IValue results;
  launch_ = pool.capture([&] {
    std::vector<at::Tensor> inputs = tensors_in(arguments.values);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Layout& layout = arguments.layouts[i];
      inputs[i] = allocate_input(inputs[i], padded_sizes(inputs[i], layout), layout, device);
    }
    inputs_ = all_unowned(inputs);
    c10::IValue values = replace_tensors(arguments.values, inputs);
    inputs.clear();
    results = model.call(std::move(values));
  });
  for_each_leaf(results, "result", require_replayable);
  results_ = replace_tensors(results, all_unowned(tensors_in(results)));
  checks_ = all_unowned(deferred.outcomes());
}

const c10::IValue& CapturedCall::replay(const Arguments& arguments) const {
  const std::vector<at::Tensor> sources = tensors_in(arguments.values);
  for (size_t i = 0; i < sources.size(); ++i) {
    at::Tensor target = inputs_[i];
    if (target.sizes() != sources[i].sizes()) {
      const int64_t axis = *arguments.layouts[i].padding_axis;
      const int64_t size = sources[i].size(axis);
      target.slice(axis, size).fill_(std::numeric_limits<double>::quiet_NaN());
      target = target.narrow(axis, 0, size);
    }
    copy_input(sources[i], target);
  }
  launch_();
  return results_;
}

bool have_same_bits(const c10::IValue& left, const c10::IValue& right) {
  return std::ranges::equal(
      tensors_in(left), tensors_in(right), [](const at::Tensor& one, const at::Tensor& other) {
        return one.sizes() == other.sizes() && one.scalar_type() == other.scalar_type() &&
               (one.numel() == 0 || bytes_of(one).equal(bytes_of(other)));
      });
}

}  // namespace sceneops::serving
