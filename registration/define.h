// Registers an operator: its schema, and what its host file gives for each dispatch key.
//
// Saved models leave default arguments out, so a default in a schema is part of the file format.

#pragma once

#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "ops/common/torch/operator.h"

namespace sceneops {

using Tags = std::vector<at::Tag>;

inline const Tags kCompilable{at::Tag::pt2_compliant_tag};
// Inside a compiler's CUDA graph, these operators would skip their checks or could not wait.
inline const Tags kSynchronizing{at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe};
// These wait for the size of their result. They get no Meta kernel, but a fake one in Python.
inline const Tags kSizedByData{at::Tag::pt2_compliant_tag, at::Tag::dynamic_output_shape,
                               at::Tag::cudagraph_unsafe};

// What autocast does to one argument. float64 and tensors on other devices are never cast.
enum Cast : uint8_t { kKeep, kLowerPrecision, kFloat32 };

template <auto kFunction, c10::DeviceType kDevice, auto kCasts>
struct Autocast;

template <class Result, class... Arguments, Result (*kFunction)(Arguments...),
          c10::DeviceType kDevice, auto kCasts>
struct Autocast<kFunction, kDevice, kCasts> {
  static Result call(Arguments... arguments) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(
        at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
    return [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      return kFunction(cast<kIndices>(arguments)...);
    }
    (std::index_sequence_for<Arguments...>());
  }

 private:
  template <size_t kIndex>
  static decltype(auto) cast(const auto& argument) {
    constexpr Cast kCast = kIndex < kCasts.size() ? kCasts[kIndex] : kKeep;
    if constexpr (kCast == kKeep) {
      return argument;
    } else {
      const auto type = kCast == kFloat32 ? at::kFloat : at::autocast::get_autocast_dtype(kDevice);
      return at::autocast::cached_cast(type, argument, kDevice);
    }
  }
};

// For an in-place operator with a lazily negated or conjugated argument. torch's own fallback takes
// the first result to be the written tensor, and crashes if there is none.
inline void resolve_lazy_views(const c10::OperatorHandle& op, c10::Stack* stack) {
  auto value = stack->end() - std::ssize(op.schema().arguments());
  for (const c10::Argument& argument : op.schema().arguments()) {
    const auto resolve = [&](const at::Tensor& tensor) {
      TORCH_CHECK_VALUE(!argument.alias_info() || !(tensor.is_neg() || tensor.is_conj()),
                        op.schema().name(), ": ", argument.name(),
                        " must not be a negative or conjugate view");
      return tensor.resolve_neg().resolve_conj();
    };
    if (value->isTensor()) *value = resolve(value->toTensor());
    if (value->isTensorList()) {
      std::vector<at::Tensor> tensors = value->toTensorVector();
      std::ranges::transform(tensors, tensors.begin(), resolve);
      *value = std::move(tensors);
    }
    ++value;
  }
  op.callBoxed(stack);
}

// kCasts are the autocast policies of the first arguments; the rest are kept. An operator that
// TorchScript must neither merge nor delete, though its schema marks no write, is CONSERVATIVE.
template <auto kFunction, Cast... kCasts>
void define(torch::Library& m, const std::string& text, const Tags& tags = kCompilable,
            c10::AliasAnalysisKind aliasing = c10::AliasAnalysisKind::FROM_SCHEMA) {
  using Key = c10::DispatchKey;
  const c10::FunctionSchema schema = torch::schema(text.c_str(), aliasing);
  const std::string& name = schema.name();
  m.def(c10::FunctionSchema(schema), tags);
  operator_handle<kFunction> = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow(("sceneops::" + name).c_str(), "")
                                   .typed<Signature<kFunction>>();

  const Implementation<kFunction> parts = implementation<kFunction>();
  TORCH_CHECK(!!parts.kernel + !!parts.composite_explicit + !!parts.composite_implicit == 1, name,
              " needs exactly one of kernel, composite_explicit and composite_implicit");
  // torch would only warn, and leave the operator out of the gradient.
  TORCH_CHECK(parts.autograd || parts.skips_autograd || parts.composite_implicit, name,
              " needs autograd, or skips_autograd if it has no derivative");
  const auto add = [&](Key key, Signature<kFunction>* function) {
    if (function != nullptr) m.impl(name.c_str(), torch::dispatch(key, function));
  };
  add(Key::CPU, parts.kernel);
#ifdef SCENEOPS_WITH_CUDA
  add(Key::CUDA, parts.kernel);
#endif
  if (std::ranges::count(tags, at::Tag::dynamic_output_shape) == 0) add(Key::Meta, parts.kernel);
  add(Key::CompositeExplicitAutograd, parts.composite_explicit);
  add(Key::CompositeImplicitAutograd, parts.composite_implicit);
  add(Key::Autograd, parts.autograd);
  if (parts.skips_autograd) {
    m.impl(name.c_str(), torch::dispatch(Key::Autograd, torch::CppFunction::makeFallthrough()));
  }
  if (schema.is_mutable()) {
    for (const Key key : {Key::Negative, Key::Conjugate}) {
      m.impl(name.c_str(),
             torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<resolve_lazy_views>()));
    }
  }
  if constexpr (sizeof...(kCasts) > 0) {
    constexpr std::array kPolicy{kCasts...};
    add(Key::AutocastCPU, &Autocast<kFunction, c10::DeviceType::CPU, kPolicy>::call);
    add(Key::AutocastCUDA, &Autocast<kFunction, c10::DeviceType::CUDA, kPolicy>::call);
  }
  if (parts.check != nullptr) {
    c10::FunctionSchema check("_check_" + name, "", schema.arguments(), {});
    check.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
    m.def(std::move(check), parts.check);
  }
}

}  // namespace sceneops
