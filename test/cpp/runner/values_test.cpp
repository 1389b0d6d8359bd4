// Arrays to a method's arguments, and what it returns to arrays.

#include <ATen/core/jit_type.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <limits>
#include <string>
#include <vector>

#include "runner/arguments.h"
#include "runner/results.h"
#include "test/cpp/error_of.h"

namespace sceneops::runner {
namespace {

using c10::IValue;
using c10::ivalue::Tuple;

Input file(const at::Tensor& array) {
  return {{{"a.npy", array}}};
}

Input number(const at::Scalar& value, c10::ScalarType dtype) {
  return file(at::scalar_tensor(value, dtype));
}

Input list(const at::Tensor& first, const at::Tensor& second) {
  return {{{"a.npy", first}, {"b.npy", second}}, true};
}

std::vector<IValue> bound(const std::string& parameters, const std::vector<Input>& inputs,
                          c10::Device device = at::kCPU) {
  const c10::FunctionSchema schema = torch::jit::parseSchema("f(" + parameters + ") -> ()");
  return bind_arguments(schema, inputs, device);
}

std::string refusal(const std::string& parameters, const std::vector<Input>& inputs) {
  return error_of([&] { bound(parameters, inputs); });
}

TEST(RunnerArguments, TheSchemaDecidesWhatAZeroDimensionalArrayBecomes) {
  const Input seven = number(7, at::kByte);
  const auto arguments = bound("Tensor t, int i, float f, int? o, Scalar s, complex c, bool b",
                               {seven, seven, seven, seven, seven, seven, number(1, at::kBool)});
  EXPECT_EQ(arguments[0].toTensor().scalar_type(), at::kByte);
  EXPECT_EQ(arguments[1].toInt(), 7);
  EXPECT_EQ(arguments[2].toDouble(), 7.0);
  EXPECT_EQ(arguments[3].toInt(), 7);
  EXPECT_EQ(arguments[4].toInt(), 7);
  EXPECT_EQ(arguments[5].toComplexDouble(), c10::complex<double>(7));
  EXPECT_TRUE(arguments[6].toBool());
}

TEST(RunnerArguments, NumbersKeepEveryBit) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  const auto arguments =
      bound("int i, float f", {number(kLargest, at::kUInt64), number(0.1, at::kDouble)});
  EXPECT_EQ(arguments[0].toInt(), kLargest);
  EXPECT_EQ(arguments[1].toDouble(), 0.1);
  EXPECT_NE(refusal("int i", {number(uint64_t{1} << 63, at::kUInt64)}).find("overflow"),
            std::string::npos);
}

TEST(RunnerArguments, BuildsListsAndTuples) {
  const Input tensors = list(at::arange(2), at::arange(3));
  const auto arguments =
      bound("Tensor[] a, Tensor?[] b, (Tensor, int) c, int[] d, (float, int) e, Tensor[]? f",
            {tensors, tensors, list(at::arange(2), at::scalar_tensor(5, at::kInt)),
             file(at::arange(3)), file(at::arange(2)), Input{{}, true}});
  EXPECT_TRUE(arguments[0].toTensorVector().at(1).equal(at::arange(3)));
  EXPECT_TRUE(arguments[1].isOptionalTensorList());
  EXPECT_EQ(arguments[2].toTupleRef().elements()[1].toInt(), 5);
  EXPECT_EQ(arguments[3].toIntVector(), (std::vector<int64_t>{0, 1, 2}));
  EXPECT_EQ(arguments[4].toTupleRef().elements()[0].toDouble(), 0.0);
  EXPECT_TRUE(arguments[5].toTensorVector().empty());
}

TEST(RunnerArguments, FillsInDefaults) {
  const auto arguments = bound("int a=1, float b=2.5, Tensor? c=None", {number(9, at::kInt)});
  ASSERT_EQ(arguments.size(), 3);
  EXPECT_EQ(arguments[0].toInt(), 9);
  EXPECT_EQ(arguments[1].toDouble(), 2.5);
  EXPECT_TRUE(arguments[2].isNone());
}

TEST(RunnerArguments, TensorsAreCopiesOnTheDevice) {
  const at::Tensor array = at::arange(3);
  EXPECT_FALSE(bound("Tensor x", {file(array)})[0].toTensor().is_alias_of(array));

  const auto arguments = bound("Tensor x, Tensor[] y, int z",
                               {file(array), list(array, array), number(4, at::kInt)}, at::kMeta);
  EXPECT_TRUE(arguments[0].toTensor().is_meta());
  EXPECT_TRUE(arguments[1].toTensorVector().at(1).is_meta());
  EXPECT_EQ(arguments[2].toInt(), 4);
}

TEST(RunnerArguments, RefusesWhatDoesNotFit) {
  const at::Tensor array = at::arange(3);
  EXPECT_EQ(refusal("Tensor x, int n=1", {}),
            "no input for argument 'x' of f(x: Tensor, n: int = ...)");
  EXPECT_EQ(refusal("Tensor x", {file(array), file(array)}),
            "too many inputs (2) for f(x: Tensor)");
  EXPECT_EQ(refusal("int n", {file(array)}),
            "argument 'n': a.npy: expected a 0-d array for int, got int64 (3,)");
  EXPECT_EQ(refusal("int n", {number(1.5, at::kFloat)}),
            "argument 'n': a.npy: expected int, got float32 ()");
  EXPECT_EQ(refusal("bool b", {number(2, at::kInt)}),
            "argument 'b': a.npy: expected bool, got int32 ()");
  EXPECT_EQ(refusal("float f", {number(1, at::kComplexFloat)}),
            "argument 'f': a.npy: expected float, got complex64 ()");
  EXPECT_EQ(refusal("int[] n", {number(2, at::kInt)}),
            "argument 'n': a.npy: expected a 1-d array for List[int], got int32 ()");
  EXPECT_EQ(refusal("str s", {file(array)}), "argument 's': a.npy: a .npy file cannot supply str");
  EXPECT_EQ(refusal("Tensor[] x", {file(array)}),
            "argument 'x': a.npy: expected List[Tensor]; put --list before its files");
  EXPECT_EQ(refusal("Tensor x", {list(array, array)}),
            "argument 'x': expected Tensor, got a --list");
  EXPECT_EQ(refusal("(int, int) x", {file(array)}),
            "argument 'x': a.npy: expected 2 items for Tuple[int, int], got 3");
}

TEST(RunnerResults, FlattensDepthFirstAndInInsertionOrder) {
  c10::Dict<std::string, at::Tensor> detections;
  detections.insert("scores", at::arange(1));
  detections.insert("boxes", at::arange(2));
  c10::Dict<int64_t, at::Tensor> levels;
  levels.insert(8, at::arange(3));
  const IValue returned = Tuple::create(
      {IValue(), c10::List<decltype(detections)>({detections}), at::Tensor(), levels});

  const std::vector<Result> results = flatten_results(returned);
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0].place, "result[1][0]['scores']");
  EXPECT_EQ(results[1].place, "result[1][0]['boxes']");
  EXPECT_EQ(results[2].place, "result[3][8]");
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(results[i].array.equal(at::arange(static_cast<int64_t>(i) + 1)));
  }
  EXPECT_TRUE(flatten_results(IValue()).empty());
}

TEST(RunnerResults, NumbersBecomeZeroDimensionalArrays) {
  const auto results = flatten_results(Tuple::create(true, int64_t{1} << 40, 0.1));
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0].array.scalar_type(), at::kBool);
  EXPECT_EQ(results[1].array.item<int64_t>(), int64_t{1} << 40);
  EXPECT_EQ(results[2].array.item<double>(), 0.1);
  EXPECT_EQ(results[2].array.dim(), 0);
}

TEST(RunnerResults, DoNotFollowTheModelsState) {
  const at::Tensor state = at::arange(3);
  const auto results = flatten_results(state);
  state.zero_();
  EXPECT_TRUE(results.at(0).array.equal(at::arange(3)));
}

TEST(RunnerResults, RefusesAString) {
  EXPECT_EQ(error_of([] { flatten_results(Tuple::create(1, "label")); }),
            "result[1]: a .npy file cannot hold str");
}

}  // namespace
}  // namespace sceneops::runner
