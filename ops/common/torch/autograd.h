// Gives an operator a derivative, in the terms of Python's torch.library.register_autograd:
//
//   struct Derivative {
//     // After the operator has run: saves what the backward pass needs.
//     static void setup_context(Context* ctx, const Result& result, arguments...);
//     // One gradient for each argument. Those at the end that have none may be left out.
//     static Gradients backward(Context* ctx, const Gradients& grads);
//   };
//
// As in torch::autograd::Function, each tensor of a list counts as an argument, and the index of
// ctx->needs_input_grad counts only the tensors that were given.

#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <type_traits>

#include "ops/common/torch/operator.h"

namespace sceneops {

using Context = torch::autograd::AutogradContext;
using Gradients = torch::autograd::variable_list;

// Whether any tensor among the arguments is differentiated, in reverse or forward mode.
template <class... Arguments>
bool needs_derivative(const Arguments&... arguments) {
  const auto is_differentiated = [](const at::Tensor& tensor) {
    return tensor.defined() &&
           ((tensor.requires_grad() && at::GradMode::is_enabled()) || tensor._fw_grad(0).defined());
  };
  const auto holds_one = [&]<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, at::Tensor>) {
      return is_differentiated(argument);
    } else if constexpr (std::is_same_v<T, std::optional<at::Tensor>>) {
      return argument.has_value() && is_differentiated(*argument);
    } else if constexpr (std::is_same_v<T, at::TensorList>) {
      return std::ranges::any_of(argument, is_differentiated);
    } else {
      return false;
    }
  };
  return (holds_one(arguments) || ...);
}

template <class Run>
auto without_autograd(const Run& run) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return run();
}

// Saves an operator's numbers, flags and strings. Symbolic sizes belong in a list of their own,
// where the compiler finds them.
template <class... Options>
void save_options(Context* ctx, const Options&... options) {
  ctx->saved_data["options"] = std::tuple(options...);
}

template <class... Options>
std::tuple<Options...> saved_options(Context* ctx) {
  return ctx->saved_data["options"].to<std::tuple<Options...>>();
}

// The node that autograd records for a call.
template <auto kFunction, class Derivative>
struct Recorded;

template <class Result, class... Arguments, Result (*kFunction)(Arguments...), class Derivative>
struct Recorded<kFunction, Derivative>
    : torch::autograd::Function<Recorded<kFunction, Derivative>> {
  static constexpr bool kHasOneResult = std::is_same_v<Result, at::Tensor>;
  static constexpr bool kHasLists = (std::is_same_v<Arguments, at::TensorList> || ...);

  // Recording costs microseconds, which small operators notice, so most calls skip it.
  static Result call(Arguments... arguments) {
    if (!needs_derivative(arguments...)) {
      return without_autograd([&] { return kFunction(arguments...); });
    }
    if constexpr (kHasOneResult) {
      return Recorded::apply(arguments...);
    } else {
      std::array<at::Tensor, std::tuple_size_v<Result>> results;
      std::ranges::move(Recorded::apply(arguments...), results.begin());
      return std::tuple_cat(std::move(results));
    }
  }

  static std::conditional_t<kHasOneResult, at::Tensor, Gradients> forward(Context* ctx,
                                                                          Arguments... arguments) {
    Result result = without_autograd([&] { return kFunction(arguments...); });
    Derivative::setup_context(ctx, result, arguments...);
    if constexpr (kHasLists) ctx->saved_data["inputs"] = (inputs_in(arguments) + ...);
    if constexpr (kHasOneResult) {
      return result;
    } else {
      return std::apply([](auto&... each) { return Gradients{std::move(each)...}; }, result);
    }
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    Gradients gradients = Derivative::backward(ctx, grads);
    const size_t inputs = kHasLists ? ctx->saved_data["inputs"].toInt() : sizeof...(Arguments);
    if (gradients.size() < inputs) gradients.resize(inputs);  // torch reports any surplus.
    return gradients;
  }

 private:
  static int64_t inputs_in(at::TensorList list) { return std::ssize(list); }
  static int64_t inputs_in(const auto& /*argument*/) { return 1; }
};

// The Derivative of kForward's backward operator, where that has none.
template <auto kForward>
struct NoSecondDerivative {
  static void setup_context(Context* /*ctx*/, const auto&... /*result_and_arguments*/) {}

  static Gradients backward(Context* /*ctx*/, const Gradients& /*grads*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, operator_handle<kForward>->schema().name(),
                                ": the second derivative is not implemented");
  }
};

// For Implementation::autograd.
template <auto kFunction, class Derivative>
constexpr auto differentiate = &Recorded<kFunction, Derivative>::call;

}  // namespace sceneops
