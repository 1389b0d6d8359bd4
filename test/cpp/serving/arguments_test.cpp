// What a caller passes, against what a model takes.

#include "serving/arguments.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <limits>
#include <string>
#include <vector>

#include "serving/values.h"
#include "test/cpp/error_of.h"

namespace sceneops::serving {
namespace {

using c10::IValue;
using c10::ivalue::Tuple;

std::vector<IValue> bound(const std::string& parameters, const std::vector<IValue>& inputs) {
  const c10::FunctionSchema schema = torch::jit::parseSchema("f(" + parameters + ") -> ()");
  const Arguments arguments = bind_to_schema(schema, {}, inputs);
  return items_of(arguments.values).vec();
}

std::string refusal(const std::string& parameters, const std::vector<IValue>& inputs) {
  return error_of([&] { bound(parameters, inputs); });
}

TEST(ServingArguments, TheSchemaDecidesWhatAZeroDimensionalTensorBecomes) {
  const at::Tensor seven = at::scalar_tensor(7, at::kByte);
  const auto values = bound("Tensor t, int i, float f, int? o, Scalar s, complex c, bool b",
                            {seven, seven, seven, seven, seven, seven, seven.to(at::kBool)});
  EXPECT_EQ(values[0].toTensor().scalar_type(), at::kByte);
  EXPECT_EQ(values[1].toInt(), 7);
  EXPECT_EQ(values[2].toDouble(), 7.0);
  EXPECT_EQ(values[3].toInt(), 7);
  EXPECT_EQ(values[4].toInt(), 7);
  EXPECT_EQ(values[5].toComplexDouble(), c10::complex<double>(7));
  EXPECT_TRUE(values[6].toBool());
}

TEST(ServingArguments, NumbersKeepEveryBit) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  const auto values = bound("int i, float f", {at::scalar_tensor(kLargest, at::kUInt64), 0.1});
  EXPECT_EQ(values[0].toInt(), kLargest);
  EXPECT_EQ(values[1].toDouble(), 0.1);
  EXPECT_EQ(refusal("int i", {at::scalar_tensor(uint64_t{1} << 63, at::kUInt64)}),
            "argument 'i': expected int, got uint64 ()");
}

TEST(ServingArguments, BuildsListsAndTuples) {
  const IValue tensors = std::vector{at::arange(2), at::arange(3)};
  const auto values =
      bound("Tensor[] a, Tensor?[] b, (Tensor, int) c, int[] d, (float, int) e, Tensor[]? f",
            {tensors, tensors, Tuple::create(at::arange(2), 5), at::arange(3), at::arange(2),
             std::vector<at::Tensor>()});
  EXPECT_TRUE(values[0].toTensorVector().at(1).equal(at::arange(3)));
  EXPECT_TRUE(values[1].isOptionalTensorList());
  EXPECT_EQ(values[2].toTupleRef().elements()[1].toInt(), 5);
  EXPECT_EQ(values[3].toIntVector(), (std::vector<int64_t>{0, 1, 2}));
  EXPECT_EQ(values[4].toTupleRef().elements()[0].toDouble(), 0.0);
  EXPECT_TRUE(values[5].toTensorVector().empty());
}

TEST(ServingArguments, RefusesWhatDoesNotFit) {
  const at::Tensor array = at::arange(3);
  EXPECT_EQ(refusal("Tensor x, int n=1", {}),
            "no input for argument 'x' of f(x: Tensor, n: int = ...)");
  EXPECT_EQ(refusal("Tensor x", {array, array}), "too many inputs (2) for f(x: Tensor)");
  EXPECT_EQ(refusal("int n", {array}), "argument 'n': expected int, got int64 (3,)");
  EXPECT_EQ(refusal("int n", {1.5}), "argument 'n': expected int, got 1.5");
  EXPECT_EQ(refusal("bool b", {2}), "argument 'b': expected bool, got 2");
  EXPECT_EQ(refusal("str s", {array}), "argument 's': expected str, got int64 (3,)");
  EXPECT_EQ(refusal("Tensor[] x", {array}), "argument 'x': expected List[Tensor], got int64 (3,)");
  EXPECT_EQ(refusal("Tensor[] x", {Tuple::create(array, "a")}),
            "argument 'x[1]': expected Tensor, got 'a'");
  EXPECT_EQ(refusal("Tensor x", {at::Tensor()}),
            "argument 'x': expected Tensor, got an undefined tensor");
  EXPECT_EQ(refusal("(int, int) x", {array}),
            "argument 'x': expected Tuple[int, int], got int64 (3,)");
}

TEST(ServingSignature, ReadsTheInputsThatTheFirstReleaseRecorded) {
  const Signature signature = parse_inputs_text("x float32 N0 N0 2;scale float32");
  const auto verdict = [&](const at::Tensor& x) {
    const std::vector<IValue> inputs = {x, at::zeros({})};
    return error_of([&] { bind_to_package(signature.inputs, {}, inputs); });
  };
  const std::string mismatch = "argument 'x': expected float32 (N0, N0, 2)";
  EXPECT_EQ(verdict(at::zeros({5, 5, 2})), "none");
  EXPECT_EQ(verdict(at::zeros({5, 4, 2})), mismatch + ", got float32 (5, 4, 2)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 2, 0})), mismatch + ", got float32 (5, 5, 2, 0)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 2}, at::kBFloat16)), mismatch + ", got bfloat16 (5, 5, 2)");
}

TEST(ServingSignature, ANumberThatWasCompiledInMayBeLeftOutButNotChanged) {
  const Signature signature =
      parse_record(R"({"format": 1, "inputs": [{"name": "k", "value": 2}, {"name": "x"}]})");
  const auto verdict = [&](const std::vector<IValue>& inputs) {
    return error_of([&] { bind_to_package(signature.inputs, {}, inputs); });
  };
  EXPECT_EQ(verdict({at::zeros({})}), "none");
  EXPECT_EQ(verdict({2.0, at::zeros({})}), "none");
  EXPECT_EQ(verdict({3, at::zeros({})}), "argument 'k': the package was compiled for 2, got 3");
}

TEST(ServingSignature, RefusesALaterFormat) {
  EXPECT_EQ(error_of([] { parse_record(R"({"format": 2})"); }),
            "it was saved by a later release of sceneops");
}

}  // namespace
}  // namespace sceneops::serving
